/**
 * Turns a conversation into token ids, in which only the template's control tokens are control tokens.
 *
 * The method is that of text/chat.py. The template runs a second time, on messages and variables in which each control
 * token has lost its first character. Those that are left in that text are the template's, and the same places in the
 * true text are all that may become control tokens. An earlier answer keeps its markup, such as <think>.
 */

import { isRecord } from "../checks.js";
import { RunError } from "../errors.js";
import type { Message } from "../types.js";
import type { TextRecord } from "./record.js";
import { anyOf, strip } from "./strings.js";
import { type Chat, ChatTemplate } from "./template.js";
import type { Vocabulary } from "./vocabulary.js";

// Templates refuse some roles, and some orders.
const SAMPLE_ROLES = [["user"], ["system", "user"], ["user", "assistant", "user"], ["user", "assistant", "tool"]];
const SIGN = /[^\p{L}\p{N}_\p{White_Space}]/u;

/** An item that `some` has more often than `others`. */
function surplus<T>(some: T[], others: T[]): T | undefined {
  const counts = new Map<T, number>();
  for (const item of some) counts.set(item, (counts.get(item) ?? 0) + 1);
  for (const item of others) counts.set(item, (counts.get(item) ?? 0) - 1);
  return [...counts].find(([, count]) => count > 0)?.[0];
}

class TokenSet {
  readonly #pattern: RegExp;
  readonly #start: RegExp;
  readonly #beginnings = new Set<string>();
  readonly #longest: number;

  /**
   * With `spared`, it also spoils each sign that could open a token, unless one of those texts starts there. A template
   * that deletes text can close the gap after such a sign.
   */
  constructor(tokens: string[], spared?: string[]) {
    for (const token of tokens) for (let end = 1; end < token.length; ++end) this.#beginnings.add(token.slice(0, end));
    this.#longest = tokens.reduce((longest, token) => Math.max(longest, token.length), 0);
    const signs = new Set(tokens.map(([first]) => first).filter((first) => spared && SIGN.test(first)));
    const whole = (spared ?? []).filter((text) => signs.has([...text][0]) && !this.#beginnings.has(text));
    this.#pattern = new RegExp(anyOf(tokens), "g");
    this.#start = new RegExp(`(?=${anyOf(tokens)})|(?=${anyOf(signs)})(?!${anyOf(whole)})`, "g");
  }

  findAll(text: string): RegExpExecArray[] {
    return [...text.matchAll(this.#pattern)];
  }

  /** The same value, in whose strings no token starts. Each string keeps its length. */
  spoil<T>(value: T): T {
    if (Array.isArray(value)) return value.map((item) => this.spoil(item)) as T;
    if (isRecord(value)) {
      const spoilField = ([key, item]: [string, unknown]) => [
        this.#spoilName(key),
        key === "role" ? this.#spoilName(item) : this.spoil(item),
      ];
      return Object.fromEntries(Object.entries(value).map(spoilField));
    }
    if (typeof value !== "string") return value;
    const letters = value.split("");
    for (const start of this.#starts(value)) letters[start] = value[start] === "~" ? "^" : "~"; // JSON escapes neither.
    return letters.join("") as T;
  }

  /** A template has to recognize the names of fields and roles, even in a vocabulary where they are tokens. */
  #spoilName(name: unknown): unknown {
    return typeof name === "string" && /^[\p{XIDS}_]\p{XIDC}*$/u.test(name) ? name : this.spoil(name);
  }

  #starts(text: string): number[] {
    const starts = Array.from(text.matchAll(this.#start), ({ index }) => index);
    // The next string could finish what this one begins.
    const trimmed = strip(text, "r");
    for (let at = Math.max(trimmed.length - this.#longest, 0); at < trimmed.length; ++at) {
      const tail = trimmed.slice(at);
      if (this.#beginnings.has(tail) && !/^[\p{L}\p{N}]+$/u.test(tail)) starts.push(at);
    }
    return starts;
  }
}

/** What spoils the other messages, and what spoils answers. */
type Spoilers = [others: TokenSet, answers: TokenSet];

export class ChatEncoder {
  readonly #vocabulary: Vocabulary;
  readonly #template: ChatTemplate;
  /** Special tokens, stop tokens, and the markup that the template writes, such as <tool_call>. */
  readonly #controlIds: Map<string, number>;
  readonly #tokens: Spoilers;
  readonly #openers: Spoilers;
  #renamed: ReturnType<Vocabulary["withSecretNames"]> | undefined;

  constructor(record: TextRecord, vocabulary: Vocabulary) {
    this.#vocabulary = vocabulary;
    this.#template = new ChatTemplate(record);
    const { literals } = this.#template;
    const known = [...literals, ...SAMPLE_ROLES.map((roles) => this.#sample(roles))].join("\0");
    // Such a token stays text even in an answer.
    const isReserved = ([token, id]: [string, number]) =>
      vocabulary.special.has(token) || record.controlTokens.includes(token) || record.stopTokens.includes(id);
    const isControl = ([token, id]: [string, number]) =>
      token && (isReserved([token, id]) || (known.includes(token) && SIGN.test(token))) && !vocabulary.isLetter(token);
    this.#controlIds = new Map([...vocabulary.added].filter(isControl));
    const control = [...this.#controlIds.keys()];
    const reserved = [...this.#controlIds].filter(isReserved).map(([token]) => token);
    this.#tokens = [new TokenSet(control), new TokenSet(reserved)];
    // Both spare the strings that the template may be looking for.
    this.#openers = [new TokenSet(control, literals), new TokenSet(reserved, [...literals, ...control])];
  }

  encode(chat: Chat): number[] {
    const text = this.#template.render(chat);
    const ids = this.#vocabulary.encode(text);
    const written = this.#writtenByTemplate(chat, text);
    const spelled = this.#controlTokens(text).map(([token]) => this.#controlIds.get(token));
    // A tokenizer that normalizes can also find a token that the text does not spell.
    const controlIds = new Set(this.#controlIds.values());
    const found = ids.filter((id) => controlIds.has(id));
    if (spelled.length === written.length && surplus(found, spelled) === undefined) return ids;
    this.#renamed ??= this.#vocabulary.withSecretNames(this.#controlIds.keys());
    const [vocabulary, names] = this.#renamed;
    let renamed = "";
    let end = 0;
    for (const { 0: token, index } of written) {
      renamed += text.slice(end, index) + names.get(token);
      end = index + token.length;
    }
    return vocabulary.encode(renamed + text.slice(end));
  }

  /** A template may put tokens together, as in '<|' + role + '|>'. */
  #sample(roles: string[]): string {
    const messages = roles.map((role) => ({ role, content: "" }));
    try {
      return this.#template.render({ messages, variables: {}, continues: false });
    } catch {
      return "";
    }
  }

  #controlTokens(text: string): RegExpExecArray[] {
    return this.#tokens[0].findAll(text);
  }

  #writtenByTemplate(chat: Chat, text: string): RegExpExecArray[] {
    const withoutOpeners = this.#renderSpoiled(chat, this.#openers);
    const inPlace = this.#sharedTokens(text, withoutOpeners);
    if (inPlace) return inPlace;
    // The template acts on some of those signs, so its tokens have moved and can only be counted.
    const written = this.#sharedTokens(text, this.#renderSpoiled(chat, this.#tokens));
    if (!written) throw new RunError(this.#whyNotText(chat));
    const names = (tokens: RegExpExecArray[]) => tokens.map(([token]) => token);
    const made = surplus(names(written), names(this.#controlTokens(withoutOpeners)));
    if (made) throw new RunError(`the chat template makes the control token ${made} out of a message's text`);
    return written;
  }

  #renderSpoiled(chat: Chat, [others, answers]: Spoilers): string {
    const messages = chat.messages.map((message) => (message.role === "assistant" ? answers : others).spoil(message));
    return this.#template.render({ ...chat, messages, variables: others.spoil(chat.variables) });
  }

  /** The control tokens of `other`, unless `text` does not have them in the same places. */
  #sharedTokens(text: string, other: string): RegExpExecArray[] | undefined {
    const tokens = this.#controlTokens(other);
    const agree = other.length === text.length && tokens.every((token) => text.startsWith(token[0], token.index));
    return agree ? tokens : undefined;
  }

  #whyNotText({ messages, variables }: Chat): string {
    const tokenIn = (value: Message | object) =>
      this.#tokens["role" in value && value.role === "assistant" ? 1 : 0].findAll(JSON.stringify(value))[0]?.[0];
    const index = messages.findIndex(tokenIn);
    const token = tokenIn(messages[index] ?? variables);
    const holder = index >= 0 ? `messages[${index}]` : token ? "a variable" : "a message";
    const held = token ? `a control token, such as ${token},` : "a part of a control token";
    return `${holder} holds ${held} which can't stay text, since the chat template acts on it: remove it`;
  }
}
