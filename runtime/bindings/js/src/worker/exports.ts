/** The functions of rushlight.h and exports.cpp that are called. tools/cmake/wasm.cmake lists them for the linker. */

/** An address. One that WebAssembly returns is signed, and needs `>>> 0`. */
export type Pointer = number;
/** A rushlight_status. */
type Status = number;

export interface Exports {
  malloc(size: number): Pointer;
  free(memory: Pointer): void;
  __wasm_call_ctors(): void;
  __wasm_init_tls(memory: Pointer): void;
  __stack_pointer: WebAssembly.Global;
  __tls_size: WebAssembly.Global;

  rushlight_js_create_file(path: Pointer, size: number, content: Pointer): Status;
  rushlight_js_describe(module: Pointer): Pointer;
  rushlight_js_expect_thread(): void;
  rushlight_js_serve_as_thread(): void;

  rushlight_error(): Pointer;
  rushlight_nbytes(tensor: Pointer): number;
  rushlight_load(path: Pointer, options: Pointer, module: Pointer): Status;
  rushlight_run(
    module: Pointer,
    method: Pointer,
    inputs: Pointer,
    count: number,
    timeout: number,
    out: Pointer,
  ): Status;
  rushlight_num_outputs(outputs: Pointer): number;
  rushlight_output(outputs: Pointer, index: number): Pointer;
  rushlight_free_outputs(outputs: Pointer): void;
  rushlight_reset(module: Pointer): Status;
  rushlight_state_size(module: Pointer): number;
  rushlight_snapshot(module: Pointer, buffer: Pointer, size: number): Status;
  rushlight_restore(module: Pointer, buffer: Pointer, size: number): Status;
  rushlight_seed(module: Pointer, seed: bigint): Status;

  rushlight_engine_load(path: Pointer, options: Pointer, engine: Pointer): Status;
  rushlight_engine_metadata(engine: Pointer, key: Pointer): Pointer;
  rushlight_engine_describe(engine: Pointer, info: Pointer): Status;
  rushlight_engine_start(engine: Pointer, prompt: Pointer, length: number, request: Pointer, stream: Pointer): Status;
  rushlight_stream_next(stream: Pointer, timeout: number, token: Pointer): Status;
  rushlight_stream_logprobs(stream: Pointer, logprob: Pointer, likeliest: Pointer, count: Pointer): Status;
  rushlight_stream_progress(stream: Pointer, progress: Pointer): Status;
  rushlight_stream_free(stream: Pointer): void;
}
