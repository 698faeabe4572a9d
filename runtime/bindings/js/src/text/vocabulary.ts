/** Between text and token ids, with the file's tokenizer. */

import { check, TEXT, whole } from "../checks.js";
import { failingAs, LoadError, RunError } from "../errors.js";
import { Encoder } from "./encoder.js";
import { decoder } from "./stages.js";

export const MOST_TOKENS = 2 ** 31;
const UNUSABLE = "the file's tokenizer can't be used";

export function asIds(items: unknown): number[] {
  check(items, "the token ids", ["an array", Array.isArray]);
  for (const item of items as unknown[]) check(item, "each token id", whole(0, MOST_TOKENS - 1));
  return items as number[];
}

export class Vocabulary {
  /** The tokens that are looked for in a text before it is split. Decoding leaves out the special ones. */
  readonly added = new Map<string, number>();
  readonly special = new Set<string>();
  readonly #addedById = new Map<number, string>();
  readonly #json: string;
  readonly #encoder: Encoder;
  readonly #decode: (tokens: string[]) => string[];

  constructor(json: string) {
    this.#json = json;
    [this.#encoder, this.#decode] = failingAs(LoadError, UNUSABLE, () => {
      const spec = JSON.parse(json);
      for (const { content, id, special } of spec.added_tokens) {
        this.added.set(content, id);
        this.#addedById.set(id, content);
        if (special) this.special.add(content);
      }
      const decode = spec.decoder ? decoder(spec.decoder) : (tokens: string[]) => [tokens.join(" ")];
      return [new Encoder(spec), decode] as const;
    });
  }

  encode(text: string, { addsSpecial = false } = {}): number[] {
    check(text, "the prompt", TEXT);
    return failingAs(RunError, UNUSABLE, () => asIds(this.#encoder.encode(text, addsSpecial)));
  }

  decode(ids: number[], { skipsSpecial = true } = {}): string {
    const tokens = ids.flatMap((id) => this.#addedById.get(id) ?? this.#encoder.pieceOf(id) ?? []);
    const kept = skipsSpecial ? tokens.filter((token) => !this.special.has(token)) : tokens;
    return failingAs(RunError, UNUSABLE, () => this.#decode(kept).join(""));
  }

  /** Whether it is a character that text has no other way to spell. */
  isLetter(token: string): boolean {
    return [...token].length === 1 && this.#encoder.idOfPiece(token) !== undefined;
  }

  /** A vocabulary with the same ids, in which these added tokens have names that no text holds; and the names. */
  withSecretNames(tokens: Iterable<string>): [Vocabulary, Map<string, string>] {
    const secret = crypto.getRandomValues(new Uint32Array(4)).join("-");
    const names = new Map(Array.from(tokens, (token) => [token, `<${secret}:${this.added.get(token)}>`]));
    const renamed = (piece: string) => names.get(piece) ?? piece;
    const spec = JSON.parse(this.#json);
    spec.post_processor = null;
    for (const added of spec.added_tokens) {
      if (names.has(added.content)) Object.assign(added, { content: renamed(added.content), normalized: false });
    }
    // An added token can also be a piece of the model, which would then make it from plain text.
    const { model } = spec;
    const rename = (entries: [string, number][]) => entries.map(([piece, value]) => [renamed(piece), value]);
    model.vocab = Array.isArray(model.vocab)
      ? rename(model.vocab)
      : Object.fromEntries(rename(Object.entries(model.vocab)));
    model.unk_token &&= renamed(model.unk_token);
    model.merges &&= model.merges.filter((merge: string | string[]) => {
      const pair = typeof merge === "string" ? merge.split(" ") : merge;
      return ![...pair, pair.join("")].some((piece) => names.has(piece));
    });
    return [new Vocabulary(JSON.stringify(spec)), names];
  }
}
