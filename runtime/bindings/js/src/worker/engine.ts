/** A rushlight_engine, which takes and gives token ids. */

import type { Opening } from "../messages.js";
import type { FinishReason, GenerateOptions, Logprob } from "../types.js";
import type { Pointer } from "./exports.js";
import { ENGINE_INFO, PROGRESS, REQUEST } from "./layout.js";
import type { Runtime } from "./runtime.js";

// By rushlight_finish.
const FINISH_REASONS = [null, "stop", "max_tokens", "context"] as const;
const UNSET = -1;

export class Engine {
  readonly context: number;
  /** How many ids the model takes; 0 if the file does not say. */
  readonly vocabulary: number;
  readonly stopTokens: number[];
  readonly hasEncoder: boolean;
  readonly #runtime: Runtime;
  readonly #engine: Pointer;

  constructor(runtime: Runtime, opening: Opening) {
    this.#runtime = runtime;
    this.#engine = runtime.open(runtime.c.rushlight_engine_load, opening);
    const info = runtime.struct(ENGINE_INFO.bytes);
    runtime.check(runtime.c.rushlight_engine_describe(this.#engine, info));
    const field = (name: keyof typeof ENGINE_INFO) => runtime.word(info + ENGINE_INFO[name]);
    this.context = field("context");
    this.vocabulary = field("vocabulary");
    this.stopTokens = Array.from({ length: field("numStopTokens") }, (_, i) =>
      runtime.word(field("stopTokens") + 4 * i),
    );
    this.hasEncoder = field("hasEncoder") !== 0;
  }

  metadata(key: string): string | undefined {
    const value = this.#runtime.c.rushlight_engine_metadata(this.#engine, this.#runtime.copy(key));
    return value === 0 ? undefined : this.#runtime.string(value);
  }

  /** Gives a rushlight_stream. */
  start(ids: number[], options: GenerateOptions, stopTokens: number[]): Pointer {
    const runtime = this.#runtime;
    const biases = Object.entries(options.logitBias ?? {});
    const scores = new DataView(new ArrayBuffer(8 * biases.length));
    for (const [index, [token, bias]] of biases.entries()) {
      scores.setInt32(8 * index, Number(token), true);
      scores.setFloat32(8 * index + 4, bias, true);
    }
    const request = runtime.struct(REQUEST.bytes, {
      [REQUEST.speculate]: Number(options.speculate ?? true),
      [REQUEST.logitBias]: runtime.copy(scores),
      [REQUEST.numLogitBias]: biases.length,
      [REQUEST.stopTokens]: runtime.copy(Int32Array.from(stopTokens)),
      [REQUEST.numStopTokens]: stopTokens.length,
    });
    const { view } = runtime;
    const given = (name: string) => (options as Record<string, number | undefined>)[name] ?? UNSET;
    for (const [name, at] of Object.entries(REQUEST.counts)) view.setBigInt64(request + at, BigInt(given(name)), true);
    for (const [name, at] of Object.entries(REQUEST.numbers)) view.setFloat64(request + at, given(name), true);
    view.setFloat64(request + REQUEST.presencePenalty, options.presencePenalty ?? 0, true);
    view.setFloat64(request + REQUEST.frequencyPenalty, options.frequencyPenalty ?? 0, true);
    const prompt = runtime.copy(Int32Array.from(ids));
    return runtime.result((stream) =>
      runtime.c.rushlight_engine_start(this.#engine, prompt, ids.length, request, stream),
    );
  }

  /** Nothing after the last. */
  next(stream: Pointer, timeout: number): number | undefined {
    const token = this.#runtime.result((at) => this.#runtime.c.rushlight_stream_next(stream, timeout, at)) | 0;
    return token < 0 ? undefined : token;
  }

  /** Of `tokenId`, which was read last. */
  logprob(stream: Pointer, tokenId: number): Logprob {
    const runtime = this.#runtime;
    const [logprob, scores, count] = [0, 0, 0].map(() => runtime.temporary(4));
    runtime.check(runtime.c.rushlight_stream_logprobs(stream, logprob, scores, count));
    const likeliest = Array.from({ length: runtime.word(count) }, (_, index): [number, number] => {
      const score = runtime.word(scores) + 8 * index;
      return [runtime.word(score), runtime.view.getFloat32(score + 4, true)];
    });
    return { tokenId, logprob: runtime.view.getFloat32(logprob, true), likeliest };
  }

  progress(stream: Pointer): { finishReason: FinishReason | null; reusedTokens: number } {
    const runtime = this.#runtime;
    const progress = runtime.struct(PROGRESS.bytes);
    runtime.check(runtime.c.rushlight_stream_progress(stream, progress));
    return {
      finishReason: FINISH_REASONS[runtime.word(progress + PROGRESS.finish)],
      reusedTokens: runtime.word(progress + PROGRESS.reusedTokens),
    };
  }

  free(stream: Pointer): void {
    this.#runtime.c.rushlight_stream_free(stream);
  }
}
