/** Loads a program, and runs its methods. */

import { check, checkOptions, isRecord, POSITIVE, shown } from "./checks.js";
import { failingAs, RunError } from "./errors.js";
import { Loaded } from "./loaded.js";
import type { MethodFacts } from "./messages.js";
import { Session } from "./session.js";
import type { InputTensor, LoadOptions, Scalar, Signature, Source, Tensor } from "./types.js";
import { bytesOf, fromWire, toSignature, toWire } from "./values.js";

type Input = InputTensor | Scalar;

/** Loads and validates a .pte file. */
export function load(source: Source, options: LoadOptions = {}): Promise<Module> {
  return Session.load(source, options, async (session, opening) => {
    return new Module(session, ...(await session.call("openModule", [opening])));
  });
}

/** A loaded program and its state. Calls take turns, in the order in which they were made. */
export class Module extends Loaded {
  /** The names that `run` takes. */
  readonly methods: string[];
  /** The strings that were given to `export` as `metadata`. */
  readonly metadata: Record<string, string>;
  readonly #facts: MethodFacts[];

  /** @internal */
  constructor(session: Session, facts: MethodFacts[], metadata: [string, string][]) {
    super(session);
    this.#facts = facts;
    this.methods = facts.map(([name]) => name);
    this.metadata = Object.fromEntries(metadata);
  }

  /** The names, dtypes and sizes of what `run` takes and gives. */
  signature(method = "forward"): Signature {
    const facts = this.#facts.find(([name]) => name === method);
    if (facts) return structuredClone(toSignature(facts));
    throw new RunError(`there is no method ${shown(method)}; the program has ${this.methods.map(shown).join(", ")}`);
  }

  /**
   * Runs a method on flat inputs, in order or by name. They are copied at once, and one that the model changes in
   * place is written back at the end. `Outputs` is for a caller who knows more of them, such as that one is a number.
   */
  async run<Outputs extends (Tensor | Scalar)[] = Tensor[]>(
    method: string,
    inputs: readonly Input[] | Readonly<Record<string, Input>> = [],
    options: { timeoutSeconds?: number } = {},
  ): Promise<Outputs> {
    checkOptions(options, { timeoutSeconds: POSITIVE });
    const declared = this.signature(method).inputs;
    const names = declared.map(({ name }) => name);
    const ordered = inOrder(method, inputs, names);
    const wires = ordered.map((value, index) =>
      failingAs(RunError, `${method}, input ${index} (${names[index]})`, () => toWire(value, declared[index])),
    );
    const changed = [...declared.keys()].filter((index) => declared[index].isChanged && wires[index].bytes);
    const arrays = ordered.map((value, index) => wires[index].bytes && bytesOf((value as InputTensor).data));
    for (const index of changed) {
      const other = arrays.findIndex((array, at) => at !== index && overlap(array, arrays[index]));
      if (other < 0) continue;
      throw new RunError(
        `${method}: the model changes input ${index} in place, which shares memory with input ${other}`,
      );
    }
    const buffers = wires.flatMap(({ bytes }) => (bytes ? [bytes.buffer] : []));
    const results = await this.session.call("run", [method, wires, changed, options.timeoutSeconds ?? 0], buffers);
    for (const [at, index] of changed.entries()) arrays[index]?.set(results.changed[at]);
    return results.outputs.map(fromWire) as Outputs;
  }

  /** Gives the model's buffers the values that they had when it was loaded. */
  reset(): Promise<void> {
    return this.session.call("reset", []);
  }

  /** A copy of the model's buffers, which `restore` takes in any module of the same file, in any language. */
  snapshot(): Promise<Uint8Array> {
    return this.session.call("snapshot", []);
  }

  /** Goes on from a snapshot. One that is damaged, or of other weights, is refused. */
  async restore(snapshot: Uint8Array): Promise<void> {
    check(snapshot, "the snapshot", ["the bytes that snapshot() gives", ArrayBuffer.isView]);
    const copy = bytesOf(snapshot).slice();
    return this.session.call("restore", [copy], [copy.buffer]);
  }

  /** Starts the model's random numbers as torch.manual_seed does. Until then the host seeds them. */
  async seed(number: number | bigint): Promise<void> {
    check(number, "the seed", ["a whole number", (value) => typeof value === "bigint" || Number.isInteger(value)]);
    return this.session.call("seed", [BigInt(number)]);
  }
}

function inOrder(method: string, inputs: unknown, names: string[]): unknown[] {
  if (Array.isArray(inputs)) {
    if (inputs.length === names.length) return Array.from(inputs);
    throw new RunError(
      `${method}: expected ${names.length} input${names.length === 1 ? "" : "s"}, got ${inputs.length}`,
    );
  }
  if (!isRecord(inputs))
    throw new RunError(`${method}: expected an array or an object of inputs, got ${shown(inputs)}`);
  const given = Object.keys(inputs);
  if (given.length === names.length && names.every((name) => given.includes(name))) {
    return names.map((name) => inputs[name]);
  }
  throw new RunError(`${method}: expected the inputs [${names.join(", ")}], got [${given.join(", ")}]`);
}

function overlap(a: Uint8Array | undefined, b: Uint8Array | undefined): boolean {
  if (!a || !b || a.buffer !== b.buffer) return false;
  return Math.max(a.byteOffset, b.byteOffset) < Math.min(a.byteOffset + a.length, b.byteOffset + b.length);
}
