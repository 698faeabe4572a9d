/** A rushlight_module. */

import { RunError } from "../errors.js";
import { Kind, type MethodFacts, type Opening, type WireValue } from "../messages.js";
import type { Pointer } from "./exports.js";
import { VALUE } from "./layout.js";
import type { Runtime } from "./runtime.js";

export class Program {
  readonly #runtime: Runtime;
  readonly #module: Pointer;

  constructor(runtime: Runtime, opening: Opening) {
    this.#runtime = runtime;
    this.#module = runtime.open(runtime.c.rushlight_load, opening);
  }

  describe(): [MethodFacts[], metadata: [string, string][]] {
    const json = this.#runtime.c.rushlight_js_describe(this.#module);
    if (json === 0) throw new RunError("WebAssembly's memory has no room for the file's metadata");
    const facts = JSON.parse(this.#runtime.string(json));
    this.#runtime.c.free(json);
    return facts;
  }

  /** Also gives the new bytes of the inputs at `changed`. */
  run(method: string, inputs: WireValue[], changed: number[] = [], timeout = 0) {
    const runtime = this.#runtime;
    const { c } = runtime;
    const values = runtime.temporary(inputs.length * VALUE.bytes);
    for (const [index, input] of inputs.entries()) this.#write(input, values + index * VALUE.bytes);
    const name = runtime.copy(method);
    const outputs = runtime.result((out) => c.rushlight_run(this.#module, name, values, inputs.length, timeout, out));
    try {
      const length = c.rushlight_num_outputs(outputs);
      return {
        outputs: Array.from({ length }, (_, index) => this.#read(c.rushlight_output(outputs, index) >>> 0)),
        changed: changed.map((index) => this.#elements(values + index * VALUE.bytes)),
      };
    } finally {
      c.rushlight_free_outputs(outputs);
      runtime.freeTemporaries();
    }
  }

  reset(): void {
    this.#runtime.check(this.#runtime.c.rushlight_reset(this.#module));
  }

  snapshot(): Uint8Array {
    const runtime = this.#runtime;
    const size = runtime.c.rushlight_state_size(this.#module) >>> 0;
    const buffer = runtime.temporary(size);
    runtime.check(runtime.c.rushlight_snapshot(this.#module, buffer, size));
    return runtime.bytes(buffer, size).slice();
  }

  restore(snapshot: Uint8Array): void {
    const runtime = this.#runtime;
    runtime.check(runtime.c.rushlight_restore(this.#module, runtime.copy(snapshot), snapshot.length));
  }

  seed(number: bigint): void {
    this.#runtime.check(this.#runtime.c.rushlight_seed(this.#module, number));
  }

  #write({ kind, dtype = 0, shape = [], bytes, scalar }: WireValue, at: Pointer): void {
    const content = typeof scalar === "string" ? scalar : bytes;
    const data = content === undefined ? 0 : this.#runtime.copy(content);
    const { view } = this.#runtime;
    view.setInt32(at + VALUE.kind, kind, true);
    view.setInt32(at + VALUE.dtype, dtype, true);
    view.setInt32(at + VALUE.rank, shape.length, true);
    view.setUint32(at + VALUE.data, data, true);
    for (const [axis, size] of shape.entries()) view.setBigInt64(at + VALUE.sizes + 8 * axis, BigInt(size), true);
    if (kind === Kind.float) view.setFloat64(at + VALUE.real, Number(scalar), true);
    if (kind === Kind.int || kind === Kind.boolean) view.setBigInt64(at + VALUE.integer, BigInt(scalar ?? 0), true);
  }

  #read(at: Pointer): WireValue {
    const runtime = this.#runtime;
    const { view } = runtime;
    const kind = runtime.word(at + VALUE.kind);
    const integer = view.getBigInt64(at + VALUE.integer, true);
    switch (kind) {
      case Kind.tensor: {
        const sizeOf = (_: unknown, axis: number) => Number(view.getBigInt64(at + VALUE.sizes + 8 * axis, true));
        const shape = Array.from({ length: runtime.word(at + VALUE.rank) }, sizeOf);
        return { kind, dtype: runtime.word(at + VALUE.dtype), shape, bytes: this.#elements(at) };
      }
      case Kind.int:
        return { kind, scalar: Number.isSafeInteger(Number(integer)) ? Number(integer) : integer };
      case Kind.float:
        return { kind, scalar: view.getFloat64(at + VALUE.real, true) };
      case Kind.boolean:
        return { kind, scalar: integer !== 0n };
      case Kind.string:
        return { kind, scalar: runtime.string(runtime.word(at + VALUE.data)) };
      default:
        return { kind, scalar: null };
    }
  }

  #elements(tensor: Pointer): Uint8Array<ArrayBuffer> {
    const runtime = this.#runtime;
    return runtime.bytes(runtime.word(tensor + VALUE.data), runtime.c.rushlight_nbytes(tensor)).slice();
  }
}
