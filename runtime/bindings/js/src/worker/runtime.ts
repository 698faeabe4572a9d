/** The first worker's instance, and its memory. */

import { RunError } from "../errors.js";
import type { Opening } from "../messages.js";
import type { Exports, Pointer } from "./exports.js";
import { createMemory, instantiate, type Place, STACK_BYTES } from "./instance.js";
import { OPTIONS } from "./layout.js";

const ALIGNMENT = 64;

export class Runtime {
  readonly #temporary: Pointer[] = [];

  private constructor(
    readonly c: Exports,
    readonly memory: WebAssembly.Memory,
  ) {}

  static async start(code: WebAssembly.Module): Promise<Runtime> {
    const memory = createMemory();
    const exports = await instantiate(code, memory);
    exports.__wasm_call_ctors();
    return new Runtime(exports, memory);
  }

  /** Memory grows, so none of these views may be kept across a call. */
  get view(): DataView {
    return new DataView(this.memory.buffer);
  }

  bytes(at: Pointer, size: number): Uint8Array {
    return new Uint8Array(this.memory.buffer, at >>> 0, size >>> 0);
  }

  word(at: Pointer): number {
    return this.view.getUint32(at >>> 0, true);
  }

  string(at: Pointer): string {
    const rest = new Uint8Array(this.memory.buffer, at >>> 0);
    // TextDecoder takes no shared memory.
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(rest.slice(0, rest.indexOf(0)));
  }

  check(status: number): void {
    if (status !== 0) throw new RunError(this.string(this.c.rushlight_error()));
  }

  /** Zeros, which last until `freeTemporaries`. */
  temporary(size: number): Pointer {
    const at = this.#allocate(size);
    this.#temporary.push(at);
    this.bytes(at, size).fill(0);
    return at;
  }

  /** A temporary copy. */
  copy(content: ArrayBufferView | string): Pointer {
    const array = typeof content === "string" ? new TextEncoder().encode(`${content}\0`) : content;
    const at = this.#allocate(array.byteLength);
    this.#temporary.push(at);
    this.bytes(at, array.byteLength).set(new Uint8Array(array.buffer, array.byteOffset, array.byteLength));
    return at;
  }

  /** A temporary struct that starts with its size, and has these 32-bit fields, by their offsets. */
  struct(size: number, fields: Record<number, number> = {}): Pointer {
    const at = this.temporary(size);
    for (const [offset, value] of Object.entries({ 0: size, ...fields })) {
      this.view.setUint32(at + Number(offset), value, true);
    }
    return at;
  }

  /** Calls a function that gives its result through a pointer. */
  result(call: (result: Pointer) => number): number {
    const at = this.temporary(4);
    this.check(call(at));
    return this.word(at);
  }

  freeTemporaries(): void {
    for (const at of this.#temporary.splice(0)) this.c.free(at);
  }

  placeHelper(): Place {
    const start = this.#allocate(ALIGNMENT + STACK_BYTES + this.c.__tls_size.value);
    this.c.rushlight_js_expect_thread();
    return { memory: this.memory, base: Math.ceil(start / ALIGNMENT) * ALIGNMENT + STACK_BYTES };
  }

  /** Empties `pieces` as it goes, so that they need not all be kept beside their copy. */
  createFile(path: string, pieces: Uint8Array[]): void {
    const size = pieces.reduce((sum, piece) => sum + piece.length, 0);
    let end = size + this.result((content) => this.c.rushlight_js_create_file(this.copy(path), size, content));
    for (let piece = pieces.pop(); piece; piece = pieces.pop()) {
      end -= piece.length;
      this.bytes(end, piece.length).set(piece);
    }
  }

  /** With rushlight_load or rushlight_engine_load. */
  open(load: Exports["rushlight_load"], { path, dataPaths, threads, memoryLimit, cacheTokens }: Opening): Pointer {
    const options = this.struct(OPTIONS.bytes, {
      [OPTIONS.threads]: threads,
      [OPTIONS.memoryLimit]: memoryLimit,
      [OPTIONS.dataPaths]: this.copy(Uint32Array.from(dataPaths, (each) => this.copy(each))),
      [OPTIONS.numDataPaths]: dataPaths.length,
      [OPTIONS.cacheTokens]: cacheTokens,
    });
    return this.result((loaded) => load(this.copy(path), options, loaded));
  }

  #allocate(size: number): Pointer {
    const at = size < 2 ** 31 ? this.c.malloc(size) >>> 0 : 0;
    if (at === 0) throw new RunError(`WebAssembly's memory has no room for ${size} more bytes`);
    return at;
  }
}
