// Lets a test in Python call a function in Node or in a page. Values cross as JSON; see hosts.py.

const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  float16: Uint16Array,
  bfloat16: Uint16Array,
  complex64: Float32Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  bool: Uint8Array,
};
const models = [];

function toBase64({ buffer, byteOffset, byteLength }) {
  return btoa(Array.from(new Uint8Array(buffer, byteOffset, byteLength), (byte) => String.fromCharCode(byte)).join(""));
}

function decode(_, value) {
  if (value?.$model !== undefined) return models[value.$model];
  if (value?.$bytes === undefined) return value;
  const bytes = Uint8Array.from(atob(value.$bytes), (letter) => letter.charCodeAt(0));
  return value.dtype ? { data: new ARRAYS[value.dtype](bytes.buffer), shape: value.shape, dtype: value.dtype } : bytes;
}

function encode(_, value) {
  if (typeof value?.free === "function") return { $model: models.push(value) - 1 };
  if (value instanceof Uint8Array) return { $bytes: toBase64(value) };
  if (value instanceof Float32Array) return { $bytes: toBase64(value), dtype: "float32", shape: [value.length] };
  if (ArrayBuffer.isView(value?.data)) return { $bytes: toBase64(value.data), dtype: value.dtype, shape: value.shape };
  return value;
}

export async function answer(rushlight, request) {
  const { source, args } = JSON.parse(request, decode);
  try {
    const result = await new Function("rushlight", "models", `return ${source}`)(rushlight, models)(...args);
    return JSON.stringify({ result }, encode);
  } catch (error) {
    return JSON.stringify({ error: error instanceof Error && error.name, message: error.message });
  }
}
