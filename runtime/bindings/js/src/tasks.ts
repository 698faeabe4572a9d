/** Embeds texts with a file that `rushlight export` made of a sentence model. */

import { Loaded } from "./loaded.js";
import { Session } from "./session.js";
import type { EmbedOptions, LoadOptions, Source } from "./types.js";

export function load(source: Source, options: LoadOptions = {}): Promise<Task> {
  return Session.load(source, options, async (session, opening) => {
    return new Task(session, await session.call("openEmbedder", [opening]));
  });
}

/** A model with its tokenizer and its pooling. */
class Task extends Loaded {
  readonly task = "embed";
  /** The most tokens that it reads. */
  readonly context: number;
  /** Of its vectors. */
  readonly width: number;
  readonly prompts: Record<string, string>;

  /** @internal */
  constructor(session: Session, facts: Pick<Task, "context" | "width" | "prompts">) {
    super(session);
    this.context = facts.context;
    this.width = facts.width;
    this.prompts = facts.prompts;
  }

  /** A vector for each text, as `SentenceTransformer.encode` gives. A lone string is one text. */
  embed(texts: string | readonly string[], options: EmbedOptions = {}): Promise<Float32Array[]> {
    return this.session.call("embed", [typeof texts === "string" ? [texts] : texts, options]);
  }
}

export type { Task };
