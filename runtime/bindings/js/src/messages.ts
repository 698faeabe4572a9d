/** What the page and a worker send each other. */

export interface Call {
  id: number;
  name: string;
  args: unknown[];
}

export interface Reply {
  id: number;
  result?: unknown;
  failure?: string;
  /** The worker can't go on. */
  isFatal?: boolean;
}

/** A rushlight_value. `kind` and `dtype` are the C API's numbers. */
export interface WireValue {
  kind: number;
  dtype?: number;
  shape?: number[];
  bytes?: Uint8Array<ArrayBuffer>;
  scalar?: number | bigint | boolean | string | null;
}

export const Kind = { tensor: 0, int: 1, float: 2, boolean: 3, string: 4, none: 5 } as const;

/** As exports.cpp writes them. An input also has its least and largest sizes. */
export type ValueFacts = [name: string, kind: number, dtype: number, shape: number[], least: number[], most: number[]];
export type MethodFacts = [name: string, inputs: ValueFacts[], outputs: ValueFacts[], changedInputs: number[]];

export interface Opening {
  /** The names of the files that the worker was given. */
  path: string;
  dataPaths: string[];
  threads: number;
  memoryLimit: number;
  cacheTokens: number;
}
