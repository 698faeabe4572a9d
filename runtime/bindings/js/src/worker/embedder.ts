/** From texts to vectors, as rushlight.tasks does it. */

import { BOOLEAN, check, checkOptions, shown, TEXT, whole } from "../checks.js";
import { failingAs, LoadError, RunError } from "../errors.js";
import { Kind, type WireValue } from "../messages.js";
import { TEXT_KEY, TOKENIZER_KEY } from "../text/record.js";
import { Vocabulary } from "../text/vocabulary.js";
import type { EmbedOptions } from "../types.js";
import type { Program } from "./program.js";

const TASK_KEY = "rushlight.task";
const INT64 = 4;
const FLOAT32 = 6;
// In a template, this stands for the text's tokens.
const OWN_TOKENS = -1;
// Hardly any text needs more characters for so many tokens, and cutting a text changes no more of its last ones.
const CHARACTERS_A_TOKEN = 12;
const UNSURE_TOKENS = 128;
// As tasks/batching.py has them.
const BATCH_TOKENS = 1024;
const MOST_PADDING = 24;

/** The file's entry, as tasks/sources writes it. */
interface Fields {
  task: string;
  outputs: number;
  dimensions: number | null;
  prompts?: Record<string, string>;
  default_prompt?: string;
  framing: { context: number; keeps_end: boolean; single: Token[]; special_ids: number[] };
  batching: {
    inputs: string[];
    methods: [name: string, rows: number, length: number][];
    pad_id: number;
    may_pad: boolean;
  };
}

type Token = [id: number, type: number];

/** What a method may take. Each gives the number at one place, which is padding if there is no token. */
const INPUTS: Record<string, (token: Token | undefined, isPrompt: boolean, padding: number) => number> = {
  input_ids: (token, _, padding) => token?.[0] ?? padding,
  attention_mask: (token) => (token ? 1 : 0),
  token_type_ids: (token) => token?.[1] ?? 0,
  pooling_mask: (token, isPrompt) => (token && !isPrompt ? 1 : 0),
};

function readFields(metadata: Map<string, string>): Fields {
  const entry = metadata.get(TASK_KEY);
  if (metadata.has(TEXT_KEY) && !entry) throw new LoadError("the file is a language model: use text.load");
  if (!entry) throw new LoadError("the file takes tensors and has no task: make one with `rushlight export NAME`");
  const damaged = `the file's ${TASK_KEY} entry is damaged`;
  const fields: Fields = failingAs(LoadError, damaged, () => ({ ...JSON.parse(entry) }));
  if (fields.task !== "embed") {
    throw new LoadError(`the file is for the task ${shown(fields.task)}, but JavaScript has only "embed"`);
  }
  failingAs(LoadError, damaged, () => {
    const { outputs, framing, batching } = fields;
    const counts = [outputs, framing.context, batching.methods.length, ...batching.methods.flatMap((m) => m.slice(1))];
    for (const count of counts) check(count, "each size", whole(1));
    for (const id of [batching.pad_id, fields.dimensions ?? 0, ...framing.special_ids, ...framing.single.flat()]) {
      check(id, "each id", whole(OWN_TOKENS));
    }
    if (!batching.inputs.every((name) => Object.hasOwn(INPUTS, name))) throw new Error("it names an unknown input");
  });
  return fields;
}

export class Embedder {
  readonly #program: Program;
  readonly #fields: Fields;
  readonly #vocabulary: Vocabulary;

  constructor(program: Program) {
    const metadata = new Map(program.describe()[1]);
    this.#program = program;
    this.#fields = readFields(metadata);
    this.#vocabulary = new Vocabulary(metadata.get(TOKENIZER_KEY) ?? "");
  }

  describe() {
    const { framing, dimensions, outputs, prompts = {} } = this.#fields;
    return { context: framing.context, width: Math.max(Math.min(dimensions || outputs, outputs), 1), prompts };
  }

  embed(texts: readonly string[], options: EmbedOptions): Float32Array[] {
    const { outputs, framing } = this.#fields;
    const dimensions = whole(1, outputs);
    checkOptions(options, { promptName: TEXT, prompt: TEXT, dimensions, normalize: BOOLEAN, truncate: BOOLEAN });
    check(texts, "the texts", ["a string or an array of them", Array.isArray]);
    const prompt = this.#prompt(options);
    const all = Array.from(texts, (text, index) => {
      check(text, `text ${index}`, TEXT);
      const { tokens, isCut } = this.#tokenize(prompt + text);
      if (!isCut || options.truncate !== false) return tokens;
      throw new RunError(`input ${index} has more than the ${framing.context} tokens that the model reads`);
    });
    // sentence-transformers counts so many of a text's first tokens as its prompt's.
    const promptTokens = prompt ? this.#tokenize(prompt).tokens : [];
    const promptLength = promptTokens.length - (framing.special_ids.includes(promptTokens.at(-1)?.[0] ?? -1) ? 1 : 0);

    const vectors = new Array<Float32Array>(all.length);
    const width = options.dimensions ?? this.describe().width;
    for (const [method, batch] of this.#batches(all)) {
      const rows = batch.map((index) => all[index]);
      const results = this.#run(method, rows, promptLength);
      for (const [row, index] of batch.entries()) vectors[index] = results.slice(row * outputs, row * outputs + width);
    }
    return options.normalize ? vectors.map(normalized) : vectors;
  }

  #prompt({ prompt, promptName }: EmbedOptions): string {
    const { prompts = {}, default_prompt = "" } = this.#fields;
    if (promptName === undefined) return prompt ?? default_prompt;
    if (prompt !== undefined) throw new RunError("give a prompt or the name of one, but not both");
    if (Object.hasOwn(prompts, promptName)) return prompts[promptName];
    throw new RunError(
      `there is no prompt ${shown(promptName)}; the model has ${Object.keys(prompts).join(", ") || "none"}`,
    );
  }

  #tokenize(text: string): { tokens: Token[]; isCut: boolean } {
    const { context, keeps_end, single } = this.#fields.framing;
    const cut = <T>(items: T[], count: number) =>
      keeps_end ? items.slice(Math.max(items.length - count, 0)) : items.slice(0, count);
    // Of a very long text, more tokens than the model reads will do.
    const size = (context + UNSURE_TOKENS) * CHARACTERS_A_TOKEN;
    let ids = text.length > 2 * size ? this.#vocabulary.encode(cut([...text], size).join("")) : [];
    if (ids.length <= context + UNSURE_TOKENS) ids = this.#vocabulary.encode(text);
    const room = Math.max(context - single.filter(([id]) => id !== OWN_TOKENS).length, 0);
    const tokens = single.flatMap(([id, type]) =>
      (id === OWN_TOKENS ? cut(ids, room) : [id]).map((each): Token => [each, type]),
    );
    return { tokens, isCut: ids.length > room };
  }

  /** Each is a method, and the indices of texts of like length. */
  *#batches(texts: Token[][]): Iterable<[string, number[]]> {
    const { methods, may_pad } = this.#fields.batching;
    const waiting = [...texts.keys()].sort((a, b) => texts[a].length - texts[b].length);
    while (waiting.length > 0) {
      const batch = waiting.splice(-1);
      const length = Math.max(texts[batch[0]].length, 1);
      const [method, rows] = methods.find(([, , most]) => length <= most) ?? methods[methods.length - 1];
      let spare = may_pad ? MOST_PADDING : 0;
      while (waiting.length > 0 && batch.length < Math.min(rows, Math.floor(BATCH_TOKENS / length))) {
        spare -= length - texts[waiting[waiting.length - 1]].length;
        if (spare < 0) break;
        batch.push(...waiting.splice(-1));
      }
      yield [method, batch];
    }
  }

  /** Padding is always on the right, so that each text has the positions that it has alone. */
  #run(method: string, texts: Token[][], promptLength: number): Float32Array {
    const { batching, outputs } = this.#fields;
    const length = Math.max(1, ...texts.map((tokens) => tokens.length));
    const inputs = batching.inputs.map((name): WireValue => {
      const numbers = BigInt64Array.from({ length: texts.length * length }, (_, at) =>
        BigInt(INPUTS[name](texts[Math.floor(at / length)][at % length], at % length < promptLength, batching.pad_id)),
      );
      return { kind: Kind.tensor, dtype: INT64, shape: [texts.length, length], bytes: new Uint8Array(numbers.buffer) };
    });
    const { dtype, shape, bytes } = this.#program.run(method, inputs).outputs.at(0) ?? {};
    if (bytes && dtype === FLOAT32 && String(shape) === `${texts.length},${outputs}`)
      return new Float32Array(bytes.buffer);
    throw new RunError(
      `the file is damaged: ${method} does not give the [${texts.length}, ${outputs}] floats that it should`,
    );
  }
}

function normalized(vector: Float32Array): Float32Array {
  const length = Math.max(Math.sqrt(vector.reduce((sum, x) => sum + x * x, 0)), 1e-12);
  return vector.map((x) => x / length);
}
