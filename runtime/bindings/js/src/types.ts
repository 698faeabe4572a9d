/** What the public functions take and give. */

/** A URL, which in Node may also be a path; a file's bytes; a Blob or File; or the Response of a fetch or a cache. */
export type Source = string | URL | ArrayBuffer | ArrayBufferView | Blob | Response;

export interface Progress {
  /** The file's URL, path or name. */
  name: string;
  loaded: number;
  /** Unknown where a server compresses the file, or does not say. */
  total: number | undefined;
}

export interface LoadOptions {
  /** The most that a run uses. A page that is not cross-origin isolated has one, whatever this says. */
  threads?: number;
  /** The .ptd file, or several, of a program that was saved without its weights. */
  data?: Source | Source[];
  /** The most bytes that the module may reserve, apart from the files themselves. */
  memoryLimit?: number;
  /** If false, relaxed SIMD is not used. Runs are slower, and do not depend on the processor's way to round. */
  relaxedSimd?: boolean;
  /** Is called as a file's bytes arrive. */
  onProgress?: (progress: Progress) => void;
  /** Gives up the load, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

export type DType =
  | "float32"
  | "float64"
  | "float16"
  | "bfloat16"
  | "int8"
  | "int16"
  | "int32"
  | "int64"
  | "uint8"
  | "uint16"
  | "uint32"
  | "uint64"
  | "bool"
  | "complex64"
  | "complex128";

export type TypedArray =
  | Float32Array
  | Float64Array
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Uint8Array
  | Uint8ClampedArray
  | Uint16Array
  | Uint32Array
  | BigUint64Array;

export interface InputTensor {
  /** In row-major order. */
  data: TypedArray;
  shape: readonly number[];
  /**
   * Needed only where the array does not say: "float16" and "bfloat16" are bits in a Uint16Array, and complex numbers
   * are pairs of floats.
   */
  dtype?: DType;
}

export interface Tensor<Data extends TypedArray = TypedArray> {
  data: Data;
  shape: number[];
  dtype: DType;
}

/** An int is a bigint where a number can't hold it. */
export type Scalar = number | bigint | boolean | string | null;

export interface OutputSignature {
  name: string;
  dtype: DType | "int" | "float" | "boolean" | "string" | "none" | "list";
  /** A tensor's largest sizes. */
  shape: number[] | null;
}

export interface InputSignature extends OutputSignature {
  /** The least and the largest size of each axis, or the range of an int that may vary. */
  ranges: [number, number][];
  /** In place, by the model. */
  isChanged: boolean;
}

/** The flat inputs and outputs, in the order of `run`. */
export interface Signature {
  inputs: InputSignature[];
  outputs: OutputSignature[];
}

export interface Message {
  role: string;
  content?: unknown;
  [field: string]: unknown;
}

/** A user's message, or plain text if the model has no chat template; a conversation; or token ids. */
export type Prompt = string | readonly Message[] | readonly number[];

export interface PromptOptions {
  /** Further variables of the chat template, such as `enable_thinking`. */
  templateVariables?: Record<string, unknown>;
  /** Whether the answer goes on from the last message's text. By default it does if that is the assistant's. */
  continueFinalMessage?: boolean;
}

/** These mean what they do in Python. What is not given comes from the model's generation_config.json. */
export interface GenerateOptions extends PromptOptions {
  maxTokens?: number;
  temperature?: number;
  topK?: number;
  topP?: number;
  minP?: number;
  repetitionPenalty?: number;
  presencePenalty?: number;
  frequencyPenalty?: number;
  /** What to add to logits, by token id. */
  logitBias?: Record<number, number>;
  /** Record each token's log-probability, and those of so many of the likeliest in its place. */
  logprobs?: number;
  seed?: number;
  /** Strings and token ids that end the answer, and are left out of its text. */
  stop?: string | number | readonly (string | number)[];
  /** Whether to guess tokens from the text so far. It changes only the speed. */
  speculate?: boolean;
  /** For each run of the model, on a token or a chunk of the prompt. */
  timeoutSeconds?: number;
}

export type FinishReason = "stop" | "max_tokens" | "context" | "closed";

export interface Logprob {
  tokenId: number;
  logprob: number;
  /** Pairs of an id and its log-probability, best first. */
  likeliest: [number, number][];
}

export interface EmbedOptions {
  /** One of the model's prompts, such as "query". By default its default prompt, if it has one. */
  promptName?: string;
  /** Text to put before each text, in place of a named prompt. */
  prompt?: string;
  /** Keep only so many of each vector's first numbers. */
  dimensions?: number;
  /** Scale each vector to a length of 1, after that. */
  normalize?: boolean;
  /** If false, a text with more tokens than the model reads is an error, and is not cut. */
  truncate?: boolean;
}
