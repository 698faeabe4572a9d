/** The sizes of rushlight.h's structs in WebAssembly, and their fields' offsets. exports.cpp asserts them. */

export const VALUE = { bytes: 168, kind: 0, dtype: 4, rank: 8, sizes: 16, data: 144, integer: 152, real: 160 };
export const OPTIONS = { bytes: 36, threads: 4, memoryLimit: 8, dataPaths: 24, numDataPaths: 28, cacheTokens: 32 };
export const ENGINE_INFO = { bytes: 24, context: 4, vocabulary: 8, stopTokens: 12, numStopTokens: 16, hasEncoder: 20 };
export const PROGRESS = { bytes: 12, finish: 4, reusedTokens: 8 };
export const REQUEST = {
  bytes: 128,
  /** Of int64, and -1 if unset. */
  counts: { maxTokens: 8, minTokens: 16, topK: 32, noRepeatNgramSize: 64, seed: 72, logprobs: 80 },
  /** Of double, and -1 if unset. */
  numbers: { temperature: 24, topP: 40, minP: 48, repetitionPenalty: 56 },
  speculate: 88,
  presencePenalty: 96,
  frequencyPenalty: 104,
  logitBias: 112,
  numLogitBias: 116,
  stopTokens: 120,
  numStopTokens: 124,
};
