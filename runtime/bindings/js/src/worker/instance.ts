/** Starts the WebAssembly, on the first worker or on a helper, with the little that it needs of a system. */

import type { Exports, Pointer } from "./exports.js";

// As tools/cmake/wasm.cmake links it.
const FIRST_PAGES = 64;
const MOST_PAGES = 65536;
export const STACK_BYTES = 2 << 20;

/** Where a helper runs. */
export interface Place {
  memory: WebAssembly.Memory;
  /** Its stack grows down from here, and its thread-local variables go up. */
  base: Pointer;
}

/** A shared memory reserves all that it may grow to, which a phone or a 32-bit host may refuse. */
export function createMemory(maximum = MOST_PAGES): WebAssembly.Memory {
  try {
    return new WebAssembly.Memory({ initial: FIRST_PAGES, maximum, shared: true });
  } catch (error) {
    if (maximum <= FIRST_PAGES) throw error;
    return createMemory(maximum / 2);
  }
}

export async function instantiate(code: WebAssembly.Module, memory: WebAssembly.Memory): Promise<Exports> {
  const view = () => new DataView(memory.buffer);
  // All threads must agree on it.
  const now = () => performance.timeOrigin + performance.now();
  const abort = () => {
    throw new WebAssembly.RuntimeError("it aborted, as it does when its memory runs out");
  };
  const instance = await WebAssembly.instantiate(code, {
    env: { memory, _abort_js: abort, emscripten_get_now: now },
    wasi_snapshot_preview1: {
      clock_time_get(_clock: number, _precision: bigint, nanoseconds: Pointer) {
        view().setBigInt64(nanoseconds >>> 0, BigInt(Math.round(now() * 1e6)), true);
        return 0;
      },
      random_get(at: Pointer, size: number) {
        new Uint8Array(memory.buffer, at >>> 0, size).set(crypto.getRandomValues(new Uint8Array(size)));
        return 0;
      },
      environ_sizes_get(count: Pointer, size: Pointer) {
        for (const at of [count, size]) view().setUint32(at >>> 0, 0, true);
        return 0;
      },
      environ_get: () => 0,
    },
  });
  return instance.exports as unknown as Exports;
}

function nextMessage<T>(port: MessagePort): Promise<T> {
  return new Promise((resolve, reject) => {
    port.onmessage = (event) => resolve(event.data);
    port.onmessageerror = () => reject(new Error("the browser could not share the memory with a helper"));
  });
}

/** Waits until the helper has the memory. In a message that nobody has read, it would outlast the workers. */
export async function enlist(helper: MessagePort, place: Place): Promise<void> {
  helper.postMessage(place);
  await nextMessage(helper);
  helper.close();
}

/** Does not return. */
export async function help(code: WebAssembly.Module, firstWorker: MessagePort): Promise<void> {
  const { memory, base } = await nextMessage<Place>(firstWorker);
  const exports = await instantiate(code, memory);
  exports.__stack_pointer.value = base;
  exports.__wasm_init_tls(base);
  firstWorker.postMessage("ready");
  exports.rushlight_js_serve_as_thread();
}
