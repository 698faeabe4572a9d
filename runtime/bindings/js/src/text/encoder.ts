/** From text to ids, in the steps of Rust's library. JavaScript's own lends its models and its post-processors. */

import { Tokenizer } from "@huggingface/tokenizers";
import { normalizer, preTokenizer, refuse, type Spec } from "./stages.js";
import { anyOf, trimSpaces } from "./strings.js";

interface AddedToken {
  id: number;
  content: string;
  normalized: boolean;
  lstrip: boolean;
  rstrip: boolean;
  single_word: boolean;
}

type Encode = (text: string, isFirst: boolean) => number[];

/** Takes these tokens out of a text, by their spellings, and has `encodeRest` encode what lies between them. */
function around(tokens: Map<string, AddedToken>, encodeRest: Encode): Encode {
  tokens.delete("");
  const pattern = new RegExp(`(${anyOf(tokens.keys())})`);
  return (text, isFirst) =>
    text.split(pattern).flatMap((part, index, parts) => {
      if (index % 2 === 1) return (tokens.get(part) as AddedToken).id;
      const rest = trimSpaces(part, tokens.get(parts[index - 1])?.rstrip, tokens.get(parts[index + 1])?.lstrip);
      return rest ? encodeRest(rest, isFirst && index === 0) : [];
    });
}

export class Encoder {
  readonly #library: Tokenizer;
  readonly #added: AddedToken[];
  readonly #encode: Encode;

  constructor(spec: Spec) {
    const { model, post_processor = null } = spec;
    this.#added = spec.added_tokens;
    if (model.dropout) refuse("dropout");
    if (model.merges && model.continuing_subword_prefix) refuse("merges with a prefix");
    if (Array.isArray(model.vocab) && model.byte_fallback) refuse("a unigram model that falls back to bytes");
    if (this.#added.some((token) => token.single_word)) refuse("an added token that must be a whole word");
    const unused = { added_tokens: [], normalizer: null, pre_tokenizer: null, decoder: null };
    this.#library = new Tokenizer({ model, post_processor, ...unused }, {});

    const normalize = spec.normalizer ? normalizer(spec.normalizer) : (text: string) => text;
    const split = spec.pre_tokenizer ? preTokenizer(spec.pre_tokenizer) : (text: string) => [text];
    const spelled = (normalized: boolean) => {
      const tokens = this.#added.filter((token) => token.normalized === normalized);
      return new Map(tokens.map((token) => [normalized ? normalize(token.content) : token.content, token]));
    };
    const encodeNormalized = around(spelled(true), (text, isFirst) =>
      split(text, isFirst).flatMap((word) => this.#encodeWord(word)),
    );
    this.#encode = around(spelled(false), (text, isFirst) => encodeNormalized(normalize(text), isFirst));
  }

  encode(text: string, addsSpecial: boolean): number[] {
    const ids = this.#encode(text, true);
    if (!addsSpecial || !this.#library.post_processor) return ids;
    // No token is empty, so that stands for the text.
    return this.#library.post_processor.post_process([""], null, true).tokens.flatMap((token) => {
      if (token === "") return ids;
      return this.#added.find(({ content }) => content === token)?.id ?? this.idOfPiece(token) ?? refuse(token);
    });
  }

  /** These two know the model's own pieces, and not the added tokens. */
  idOfPiece(piece: string): number | undefined {
    return this.#library.token_to_id(piece);
  }

  pieceOf(id: number): string | undefined {
    return this.#library.id_to_token(id);
  }

  #encodeWord(word: string): number[] {
    const model = this.#library.model as NonNullable<Tokenizer["model"]>;
    return model([word]).map((piece) => this.idOfPiece(piece) ?? model.unk_token_id ?? refuse("no unknown token"));
  }
}
