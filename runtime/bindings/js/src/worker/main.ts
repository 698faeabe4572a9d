/** The worker's script. The first worker of a file answers the page's calls, and any others only `help`. */

import { messageOf, RushlightError } from "../errors.js";
import { listen } from "../host.js";
import type { Call, Opening, Reply, WireValue } from "../messages.js";
import type { EmbedOptions, GenerateOptions, PromptOptions } from "../types.js";
import { Embedder } from "./embedder.js";
import { Engine } from "./engine.js";
import { Generator } from "./generator.js";
import { enlist, help } from "./instance.js";
import { Program } from "./program.js";
import { Runtime } from "./runtime.js";

// Files arrive while the runtime is still being compiled.
const files = new Map<string, Uint8Array[]>();
let runtime: Runtime;
let program: Program;
let generator: Generator;
let embedder: Embedder;

function withFiles(): Runtime {
  for (const [path, pieces] of files) runtime.createFile(path, pieces);
  return runtime;
}

const handlers = {
  help,
  async start(code: WebAssembly.Module, helpers: MessagePort[]) {
    runtime = await Runtime.start(code);
    await Promise.all(helpers.map((helper) => enlist(helper, runtime.placeHelper())));
  },
  beginFile: (path: string) => void files.set(path, []),
  addToFile: (path: string, piece: Uint8Array) => void files.get(path)?.push(piece),

  openModule(opening: Opening) {
    program = new Program(withFiles(), opening);
    return program.describe();
  },
  run: (method: string, inputs: WireValue[], changed: number[], timeout: number) =>
    program.run(method, inputs, changed, timeout),
  reset: () => program.reset(),
  snapshot: () => program.snapshot(),
  restore: (snapshot: Uint8Array) => program.restore(snapshot),
  seed: (number: bigint) => program.seed(number),

  openLanguageModel(opening: Opening) {
    generator = new Generator(new Engine(withFiles(), opening));
    return generator.describe();
  },
  tokenize: (prompt: unknown, options: PromptOptions) => generator.tokenize(prompt, options),
  detokenize: (ids: unknown) => generator.detokenize(ids),
  generate: (prompt: unknown, options: GenerateOptions) => generator.start(prompt, options),
  readAnswer: (stream: number) => generator.read(stream),
  closeAnswer: (stream: number) => generator.close(stream),

  openEmbedder(opening: Opening) {
    embedder = new Embedder(new Program(withFiles(), opening));
    return embedder.describe();
  },
  embed: (texts: readonly string[], options: EmbedOptions) => embedder.embed(texts, options),
};

export type Handlers = typeof handlers;

/** Each array in a result was made for it, so the page can have it without a copy. */
function buffersIn(value: unknown): ArrayBuffer[] {
  if (ArrayBuffer.isView(value)) return [value.buffer as ArrayBuffer];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(buffersIn) : [];
}

async function answer({ id, name, args }: Call): Promise<Reply> {
  try {
    return { id, result: await (handlers[name as keyof Handlers] as (...args: unknown[]) => unknown)(...args) };
  } catch (error) {
    // Anything else, such as a trap, may have left the runtime halfway through a change.
    return { id, failure: messageOf(error), isFatal: !(error instanceof RushlightError) };
  }
}

listen<Call>(async (call, port) => {
  const reply = await answer(call);
  port.postMessage(reply, buffersIn(reply.result));
  if (!reply.isFatal) runtime?.freeTemporaries();
});
