/** Chooses the .wasm file for this host, and compiles it once for all workers. */

import { LoadError, messageOf } from "./errors.js";
import { isNode, nodeModule } from "./host.js";

// (func (export "f") (result i32) (i32.trunc (extract_lane 0 (f32x4.relaxed_madd (splat 2) (splat 3) (splat 4)))))
const RELAXED_PROBE =
  "0061736d01000000 0105016000017f 03020100 07050101660000 0a20011e00" +
  "4300000040fd13 4300004040fd13 4300008040fd13 fd8502 fd1f00 a8 0b";

/** It is run, since drafts of relaxed SIMD took the operands in another order. */
export function hasRelaxedSimd(): boolean {
  const bytes = Uint8Array.from(RELAXED_PROBE.match(/\w\w/g) ?? [], (digits) => Number.parseInt(digits, 16));
  try {
    return (new WebAssembly.Instance(new WebAssembly.Module(bytes)).exports.f as () => number)() === 10;
  } catch {
    return false;
  }
}

const compiled = new Map<boolean, Promise<WebAssembly.Module>>();

export function binary(isRelaxed: boolean): Promise<WebAssembly.Module> {
  const url = isRelaxed
    ? new URL("./rushlight-relaxed.wasm", import.meta.url)
    : new URL("./rushlight.wasm", import.meta.url);
  const module =
    compiled.get(isRelaxed) ??
    compile(url).catch((error) => {
      compiled.delete(isRelaxed); // The network may come back.
      throw new LoadError(`cannot start the runtime, ${url}, which needs WebAssembly with SIMD: ${messageOf(error)}`);
    });
  compiled.set(isRelaxed, module);
  return module;
}

async function compile(url: URL): Promise<WebAssembly.Module> {
  if (isNode) return WebAssembly.compile(new Uint8Array(await (await nodeModule("fs/promises")).readFile(url)));
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  // Browsers keep the machine code of what was streamed, but stream only this type.
  const canStream = response.headers.get("content-type") === "application/wasm";
  return canStream ? WebAssembly.compileStreaming(response) : WebAssembly.compile(await response.arrayBuffer());
}
