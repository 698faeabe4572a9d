/** Renders a conversation as transformers does. */

import { isRecord } from "../checks.js";
import { failingAs, RunError } from "../errors.js";
import type { Message } from "../types.js";
import { compile, type Template } from "./jinja.js";
import type { TextRecord } from "./record.js";
import { strip } from "./strings.js";

export interface Chat {
  messages: Message[];
  variables: Record<string, unknown>;
  /** Whether the answer goes on from the last message. */
  continues: boolean;
}

const FAILS = "the model's chat template fails";
// Shows where a message's text ends. Its space shows whether the template trims that text.
const END_OF_BEGUN = "END_OF_THE_BEGUN_TEXT ";

export class ChatTemplate {
  readonly #template: Template;
  readonly #specialTokens: Record<string, string>;

  constructor({ chatTemplate, specialTokens }: TextRecord) {
    this.#template = failingAs(RunError, FAILS, () => compile(chatTemplate));
    this.#specialTokens = specialTokens;
  }

  get literals(): string[] {
    return this.#template.literals;
  }

  /** The conversation, up to where the assistant's answer starts or goes on. */
  render({ messages, variables, continues }: Chat): string {
    const own = {
      messages: continues ? messages.with(-1, withEndShown(messages[messages.length - 1])) : messages,
      add_generation_prompt: !continues,
      tools: null,
      documents: null,
    };
    const text = failingAs(RunError, FAILS, () =>
      this.#template.render({ ...this.#specialTokens, ...own, ...variables }),
    );
    if (!continues) return text;
    const end = text.lastIndexOf(END_OF_BEGUN.trim());
    if (end < 0) throw new RunError("the last message can't be continued, since the chat template leaves its text out");
    return text.startsWith(END_OF_BEGUN, end) ? text.slice(0, end) : strip(text.slice(0, end), "r");
  }
}

function withEndShown(message: Message): Message {
  const { content } = message;
  if (typeof content === "string") return { ...message, content: content + END_OF_BEGUN };
  const parts = Array.isArray(content) ? content : [];
  const index = parts.findLastIndex((part) => isRecord(part) && typeof part.text === "string");
  if (index < 0) throw new RunError("the last message has no text to continue");
  return { ...message, content: parts.with(index, { ...parts[index], text: parts[index].text + END_OF_BEGUN }) };
}
