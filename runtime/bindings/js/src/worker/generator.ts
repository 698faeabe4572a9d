/** A language model, from a prompt to the pieces of its answer. */

import { ANY, BOOLEAN, check, checkOptions, isRecord, NOT_NEGATIVE, NUMBER, POSITIVE, whole } from "../checks.js";
import { PROMPT_RULES, PromptReader } from "../text/prompts.js";
import { readRecord, type TextRecord, TOKENIZER_KEY } from "../text/record.js";
import { sortStops, Transcript } from "../text/transcript.js";
import { asIds, MOST_TOKENS, Vocabulary } from "../text/vocabulary.js";
import type { FinishReason, GenerateOptions, Logprob, PromptOptions } from "../types.js";
import type { Engine } from "./engine.js";
import type { Pointer } from "./exports.js";

// The engine checks the rest of each range. It would take -1 for "not given".
const RULES = {
  ...PROMPT_RULES,
  maxTokens: whole(0),
  temperature: NOT_NEGATIVE,
  topK: whole(0),
  topP: POSITIVE,
  minP: NOT_NEGATIVE,
  repetitionPenalty: POSITIVE,
  presencePenalty: NUMBER,
  frequencyPenalty: NUMBER,
  logitBias: ["an object from token ids to numbers", isRecord],
  logprobs: whole(0),
  seed: whole(0),
  stop: ANY,
  speculate: BOOLEAN,
  timeoutSeconds: POSITIVE,
} as const satisfies Record<keyof GenerateOptions, unknown>;

interface Answer {
  stream: Pointer;
  transcript: Transcript;
  stopTokens: Set<number>;
  options: GenerateOptions;
}

export interface Step {
  text: string;
  token?: number;
  logprob?: Logprob;
  reusedTokens: number;
  finishReason: FinishReason | null;
}

export class Generator {
  readonly #engine: Engine;
  readonly #record: TextRecord;
  readonly #vocabulary: Vocabulary;
  readonly #prompts: PromptReader;
  readonly #answers = new Map<number, Answer>();
  #started = 0;

  constructor(engine: Engine) {
    this.#engine = engine;
    this.#record = readRecord((key) => engine.metadata(key), engine.stopTokens);
    this.#vocabulary = new Vocabulary(engine.metadata(TOKENIZER_KEY) ?? "");
    this.#prompts = new PromptReader(this.#record, this.#vocabulary, engine.hasEncoder);
  }

  describe() {
    return { context: this.#engine.context, hasChatTemplate: this.#record.chatTemplate !== "" };
  }

  tokenize(prompt: unknown, options: PromptOptions): number[] {
    checkOptions(options, PROMPT_RULES);
    return this.#prompts.read(prompt, options).ids;
  }

  detokenize(ids: unknown): string {
    return this.#vocabulary.decode(asIds(ids), { skipsSpecial: false });
  }

  start(prompt: unknown, options: GenerateOptions) {
    checkOptions(options, RULES);
    for (const [token, bias] of Object.entries(options.logitBias ?? {})) {
      const id = /^\d+$/.test(token) ? Number(token) : token;
      check(id, "each key of logitBias", whole(0, (this.#engine.vocabulary || MOST_TOKENS) - 1));
      check(bias, "each logitBias", NUMBER);
    }
    const stops = [options.stop ?? [], this.#record.stopStrings].flat();
    const { tokens, strings } = sortStops(stops, this.#record.stopTokens, this.#vocabulary);
    const { ids, earlier } = this.#prompts.read(prompt, options);
    const stream = this.#engine.start(ids, options, [...tokens]);
    const transcript = new Transcript(this.#vocabulary, earlier, strings);
    this.#answers.set(++this.#started, { stream, transcript, stopTokens: tokens, options });
    return { stream: this.#started, promptIds: ids };
  }

  /** One token on. */
  read(id: number): Step {
    const answer = this.#answers.get(id);
    if (!answer) return { text: "", reusedTokens: 0, finishReason: "closed" };
    const { stream, transcript, stopTokens, options } = answer;
    const token = this.#engine.next(stream, options.timeoutSeconds ?? 0);
    const { finishReason, reusedTokens } = this.#engine.progress(stream);
    if (token === undefined) {
      const text = transcript.finish();
      return { text, reusedTokens, finishReason: transcript.hasStopped ? "stop" : finishReason };
    }
    const logprob = options.logprobs === undefined ? undefined : this.#engine.logprob(stream, token);
    const text = stopTokens.has(token) ? "" : transcript.add(token);
    return { text, token, logprob, reusedTokens, finishReason: transcript.hasStopped ? "stop" : null };
  }

  close(id: number): void {
    const answer = this.#answers.get(id);
    if (answer) this.#engine.free(answer.stream);
    this.#answers.delete(id);
  }
}
