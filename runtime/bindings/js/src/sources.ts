/** Reads a file from wherever it is, a piece at a time, so that no step holds up the page. */

import { kindOf, shown } from "./checks.js";
import { LoadError } from "./errors.js";
import { isNode, nodeModule } from "./host.js";
import type { Source } from "./types.js";

export interface OpenSource {
  size: number | undefined;
  /** Each has a buffer that nothing else uses. */
  pieces: AsyncIterable<Uint8Array<ArrayBuffer>> | Iterable<Uint8Array<ArrayBuffer>>;
}

const PIECE_BYTES = 4 << 20;

/** For messages. */
export function nameOf(source: Source): string | undefined {
  const isAddress = typeof source === "string" || source instanceof URL;
  const name = isAddress ? String(source) : ((source as Response)?.url ?? (source as File)?.name);
  return name && !name.startsWith("data:") ? name : undefined;
}

export async function openSource(source: Source, signal: AbortSignal): Promise<OpenSource> {
  if (typeof source === "string" || source instanceof URL) {
    const isFile = isNode && !/^(https?|data|blob):/.test(String(source));
    return isFile ? openFile(source) : openResponse(await fetch(source, { signal }));
  }
  if (ArrayBuffer.isView(source)) return openBytes(new Uint8Array(source.buffer, source.byteOffset, source.byteLength));
  const kind = kindOf(source);
  if (kind.endsWith("ArrayBuffer")) return openBytes(new Uint8Array(source as ArrayBuffer));
  if (kind === "Response") return openResponse(source as Response);
  if (kind === "Blob" || kind === "File")
    return { size: (source as Blob).size, pieces: read((source as Blob).stream()) };
  throw new LoadError(`expected a URL, bytes, a Blob or a Response, got ${shown(source)}`);
}

function* piecesOf(bytes: Uint8Array) {
  for (let start = 0; start < bytes.length; start += PIECE_BYTES) {
    yield new Uint8Array(bytes.subarray(start, start + PIECE_BYTES));
  }
}

function openBytes(bytes: Uint8Array): OpenSource {
  return { size: bytes.length, pieces: piecesOf(bytes) };
}

function openResponse(response: Response): OpenSource {
  if (!response.ok) throw new LoadError(`the server answered ${response.status} ${response.statusText}`.trimEnd());
  const length = response.headers.has("content-encoding") ? null : response.headers.get("content-length");
  return { size: length === null ? undefined : Number(length), pieces: response.body ? read(response.body) : [] };
}

/** Safari can't iterate over a stream. */
async function* read(stream: ReadableStream<Uint8Array>) {
  const reader = stream.getReader();
  try {
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) yield* piecesOf(piece.value);
  } finally {
    reader.cancel().catch(() => "the read has thrown it");
  }
}

async function openFile(source: string | URL): Promise<OpenSource> {
  const path = String(source).startsWith("file:") ? new URL(source) : source;
  const files = await nodeModule("fs/promises");
  const status = await files.stat(path);
  if (!status.isFile()) throw new LoadError("expected a regular file");
  async function* pieces() {
    const file = await files.open(path);
    for await (const piece of file.createReadStream({ highWaterMark: PIECE_BYTES })) yield new Uint8Array(piece);
  }
  return { size: status.size, pieces: pieces() };
}
