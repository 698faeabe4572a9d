/** Between the caller's values and those that are sent to the worker. */

import { isRecord, kindOf, shown, TEXT } from "./checks.js";
import { Kind, type MethodFacts, type ValueFacts, type WireValue } from "./messages.js";
import type { DType, InputSignature, OutputSignature, Scalar, Signature, Tensor, TypedArray } from "./types.js";

type ArrayKind = { new (buffer: ArrayBuffer): TypedArray; name: string };

// An array whose dtype is not given has the first that it can hold.
const DTYPES: Record<DType, [code: number, array: ArrayKind, itemsInElement?: number]> = {
  uint8: [0, Uint8Array],
  int8: [1, Int8Array],
  int16: [2, Int16Array],
  int32: [3, Int32Array],
  int64: [4, BigInt64Array],
  float32: [6, Float32Array],
  float64: [7, Float64Array],
  uint16: [27, Uint16Array],
  uint32: [28, Uint32Array],
  uint64: [29, BigUint64Array],
  float16: [5, Uint16Array],
  bfloat16: [15, Uint16Array],
  bool: [11, Uint8Array],
  complex64: [9, Float32Array, 2],
  complex128: [10, Float64Array, 2],
};
const NAMES = Object.keys(DTYPES) as DType[];
const MOST_AXES = 16;

function dtypeOf(code: number | undefined): DType {
  return NAMES.find((name) => DTYPES[name][0] === code) as DType;
}

export function bytesOf(array: ArrayBufferView): Uint8Array {
  return new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
}

export function toSignature([, inputs, outputs, changed]: MethodFacts): Signature {
  const declared = ([name, kind, dtype, shape]: ValueFacts, unnamed: string): OutputSignature => ({
    name: name || unnamed,
    dtype: kind === Kind.tensor ? dtypeOf(dtype) : ((Object.keys(Kind)[kind] ?? "list") as OutputSignature["dtype"]),
    shape: kind === Kind.tensor ? shape : null,
  });
  return {
    inputs: inputs.map((facts, index) => ({
      ...declared(facts, `input${index}`),
      ranges: facts[4].map((least, axis) => [least, facts[5][axis]]),
      isChanged: changed.includes(index),
    })),
    outputs: outputs.map((facts, index) => declared(facts, `output${index}`)),
  };
}

/** A copy. The runtime checks it against the method; this checks only what the runtime must take on trust. */
export function toWire(value: unknown, declared: InputSignature): WireValue {
  if (value === null) return { kind: Kind.none };
  if (typeof value === "boolean") return { kind: Kind.boolean, scalar: value };
  if (TEXT[1](value) && !String(value).includes("\0")) return { kind: Kind.string, scalar: String(value) };
  if (typeof value === "bigint" && BigInt.asIntN(64, value) === value) return { kind: Kind.int, scalar: value };
  if (typeof value === "number") {
    return { kind: Number.isSafeInteger(value) && declared.dtype !== "float" ? Kind.int : Kind.float, scalar: value };
  }
  if (isRecord(value)) return tensorToWire(value, declared);
  throw new Error(`expected ${declared.shape ? "a tensor, as { data, shape }" : declared.dtype}, got ${shown(value)}`);
}

function tensorToWire({ data, shape, dtype: given }: Record<string, unknown>, declared: InputSignature): WireValue {
  const array = kindOf(data).replace("Clamped", "");
  const holds = (name: unknown) => NAMES.includes(name as DType) && DTYPES[name as DType][1].name === array;
  const dtype = (given ?? (declared.dtype === "bool" && holds("bool") ? "bool" : NAMES.find(holds))) as DType;
  if (!holds(dtype)) {
    throw new Error(`expected a typed array${given ? ` that holds ${shown(given)}` : ""} as data, got ${shown(data)}`);
  }
  const isSize = (size: unknown) => Number.isSafeInteger(size) && Number(size) >= 0;
  if (!Array.isArray(shape) || shape.length > MOST_AXES || !Array.from(shape).every(isSize)) {
    const got = Array.isArray(shape)
      ? `[${Array.from(shape.slice(0, MOST_AXES + 1), shown).join(", ")}]`
      : shown(shape);
    throw new Error(`expected a shape of at most ${MOST_AXES} numbers, each whole and 0 or more, got ${got}`);
  }
  const [code, , itemsInElement = 1] = DTYPES[dtype];
  const { length } = data as TypedArray;
  const needed = shape.reduce((product, size) => product * size, itemsInElement);
  if (length !== needed) throw new Error(`the shape [${shape.join(", ")}] takes ${needed} numbers, got ${length}`);
  const bytes = bytesOf(data as TypedArray).slice();
  if (dtype === "bool" && bytes.some((byte) => byte > 1)) throw new Error("expected each bool to be 0 or 1");
  return { kind: Kind.tensor, dtype: code, shape: [...shape], bytes };
}

export function fromWire({ dtype: code, shape = [], bytes, scalar = null }: WireValue): Tensor | Scalar {
  if (bytes === undefined) return scalar;
  const dtype = dtypeOf(code);
  return { data: new DTYPES[dtype][1](bytes.buffer), shape, dtype };
}
