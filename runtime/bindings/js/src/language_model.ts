/** Generates text from a file that `rushlight export` made of a language model. */

import { whole } from "./checks.js";
import { Loaded } from "./loaded.js";
import { Session } from "./session.js";
import type { FinishReason, GenerateOptions, LoadOptions, Logprob, Prompt, PromptOptions, Source } from "./types.js";

/** `cacheTokens` is how many tokens all generations may hold together. */
export function load(source: Source, options: LoadOptions & { cacheTokens?: number } = {}): Promise<LanguageModel> {
  return Session.load(
    source,
    options,
    async (session, opening) => new LanguageModel(session, await session.call("openLanguageModel", [opening])),
    { cacheTokens: whole(1) },
  );
}

/** A model with its tokenizer and its cache. Generations that are read at the same time are computed together. */
class LanguageModel extends Loaded {
  /** The most tokens in a prompt and its answer. */
  readonly context: number;
  /** Without one, a prompt is text to continue, or for the encoder to read. */
  readonly hasChatTemplate: boolean;

  /** @internal */
  constructor(session: Session, facts: { context: number; hasChatTemplate: boolean }) {
    super(session);
    this.context = facts.context;
    this.hasChatTemplate = facts.hasChatTemplate;
  }

  /** The ids that `generate` would read, even if they are more than the context holds. */
  tokenize(prompt: Prompt, options: PromptOptions = {}): Promise<number[]> {
    return this.session.call("tokenize", [prompt, options]);
  }

  /** The text of token ids, with the names of special tokens. */
  detokenize(ids: readonly number[]): Promise<string> {
    return this.session.call("detokenize", [ids]);
  }

  /** The pieces of the answer, for `for await`, which also throws whatever is wrong with the arguments. */
  generate(prompt: Prompt, options: GenerateOptions = {}): Generation {
    return new Generation(this.session, prompt, options);
  }
}

/** Yields text, in whole characters. Its fields describe what has been read so far. Leaving the loop closes it. */
class Generation implements AsyncIterable<string> {
  text = "";
  promptIds: number[] = [];
  /** With those of the stop, if there was one. */
  readonly tokenIds: number[] = [];
  /** One for each of `tokenIds`, if they were asked for. */
  readonly logprobs: Logprob[] = [];
  /** Those of the prompt that were in the cache. */
  reusedTokens = 0;
  finishReason: FinishReason | null = null;
  readonly #session: Session;
  readonly #stream: Promise<number>;

  /** @internal */
  constructor(session: Session, prompt: Prompt, options: GenerateOptions) {
    this.#session = session;
    this.#stream = session.call("generate", [prompt, options]).then(({ stream, promptIds }) => {
      this.promptIds = promptIds;
      return stream;
    });
    this.#stream.catch(() => "the reader gets it");
  }

  async *[Symbol.asyncIterator](): AsyncIterator<string> {
    try {
      const stream = await this.#stream;
      while (!this.finishReason) {
        const step = await this.#session.call("readAnswer", [stream]);
        if (this.finishReason) break;
        if (step.token !== undefined) this.tokenIds.push(step.token);
        if (step.logprob) this.logprobs.push(step.logprob);
        this.text += step.text;
        this.reusedTokens = step.reusedTokens;
        this.finishReason = step.finishReason;
        if (step.text) yield step.text;
      }
    } finally {
      this.close();
    }
  }

  /** Ends the answer, and frees its part of the cache. A loop that reads it ends too. */
  close(): void {
    this.finishReason ??= "closed";
    this.#stream.then((stream) => this.#session.call("closeAnswer", [stream])).catch(() => "nothing is left to free");
  }
}

export type { Generation, LanguageModel };
