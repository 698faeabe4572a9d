/** Reads a prompt of any kind, and gives its token ids. */

import { BOOLEAN, check, isRecord, RECORD, shown } from "../checks.js";
import { RunError } from "../errors.js";
import type { Message, PromptOptions } from "../types.js";
import { ChatEncoder } from "./chat.js";
import type { TextRecord } from "./record.js";
import { asIds, type Vocabulary } from "./vocabulary.js";

export const PROMPT_RULES = { templateVariables: RECORD, continueFinalMessage: BOOLEAN };

// Templates know a model's reasoning by several names. The first that a message has is the one that counts.
const REASONING = ["reasoning_content", "thinking", "reasoning"];
const DEEPEST = 100;

/** Nothing but JSON's types, so that every string can be found. */
function plain(value: unknown, depth = 0): unknown {
  if (depth > DEEPEST)
    throw new RunError(`a message or a variable holds itself, or is nested more than ${DEEPEST} deep`);
  if (Array.isArray(value)) return Array.from(value, (item) => plain(item ?? null, depth + 1));
  if (isRecord(value)) {
    const fields = Object.entries(value).filter(([, item]) => item !== undefined);
    return Object.fromEntries(fields.map(([key, item]) => [key, plain(item, depth + 1)]));
  }
  if (value === null || ["string", "number", "boolean"].includes(typeof value)) return value;
  throw new RunError(`expected messages and variables to hold only JSON's values, got ${shown(value)}`);
}

/** A field that is null counts as absent. */
function asMessage(item: unknown): Message {
  const fields = plain(item);
  if (!isRecord(fields) || typeof fields.role !== "string") {
    throw new RunError("expected each item of the prompt to be a token id, or each an object of role and content");
  }
  if (!("content" in fields) && fields.role !== "assistant") {
    throw new RunError(`expected a message to have content, got the keys ${Object.keys(fields).join(", ")}`);
  }
  const message = Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null)) as Message;
  const reasoning = REASONING.map((key) => message[key]).find((value) => value !== undefined);
  return reasoning === undefined ? message : { thinking: reasoning, ...message, reasoning_content: reasoning };
}

export class PromptReader {
  #chat: ChatEncoder | undefined;

  constructor(
    private readonly record: TextRecord,
    private readonly vocabulary: Vocabulary,
    private readonly hasEncoder: boolean,
  ) {}

  /** `earlier` has the tokens whose text the answer goes on from, if it does. */
  read(prompt: unknown, options: PromptOptions): { ids: number[]; earlier: number[] } {
    const hasTemplate = this.record.chatTemplate !== "";
    if (typeof prompt === "string") {
      if (hasTemplate) return this.#readChat([{ role: "user", content: prompt }], options);
    } else {
      check(prompt, "the prompt", ["text, messages or token ids", Array.isArray]);
      if (!(prompt as unknown[]).every((item) => typeof item === "number"))
        return this.#readChat(prompt as [], options);
    }
    if (options.continueFinalMessage || Object.keys(options.templateVariables ?? {}).length > 0) {
      const lack = hasTemplate ? "this prompt is not messages" : "this model has none";
      throw new RunError(`templateVariables and continueFinalMessage are for a chat template, and ${lack}`);
    }
    const ids = typeof prompt === "string" ? this.vocabulary.encode(prompt, { addsSpecial: true }) : asIds(prompt);
    return { ids, earlier: this.hasEncoder ? [] : ids };
  }

  #readChat(items: unknown[], options: PromptOptions) {
    const messages = Array.from(items, asMessage);
    if (!this.record.chatTemplate) throw new RunError("this model has no chat template: give it text to continue");
    const variables = plain(options.templateVariables ?? {}) as Record<string, unknown>;
    const taken = ["messages", "tools", "add_generation_prompt"].find((name) => name in variables);
    if (taken) throw new RunError(`templateVariables can't set ${taken}`);
    const last = messages[messages.length - 1];
    const isBegun = last.role === "assistant" && "content" in last && Object.keys(last.tool_calls ?? []).length === 0;
    const continues = options.continueFinalMessage ?? (isBegun && !this.hasEncoder);
    if (continues && this.hasEncoder) throw new RunError("a model with an encoder can't continue a message");
    this.#chat ??= new ChatEncoder(this.record, this.vocabulary);
    const ids = this.#chat.encode({ messages, variables, continues });
    return { ids, earlier: continues ? ids : [] };
  }
}
