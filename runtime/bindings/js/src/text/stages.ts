/**
 * The stages of a tokenizer.json around its model. JavaScript's library differs from Rust's in several, for text that
 * is not plain English: in what counts as a space, a digit or a word, and in options that it ignores. Those are put
 * right here, and a stage that is not known here is refused.
 */

import * as library from "@huggingface/tokenizers";
import { shown } from "../checks.js";
import { charsmapNormalizer } from "./charsmap.js";
import { trimSpaces } from "./strings.js";

// biome-ignore lint/suspicious/noExplicitAny: it is the file's JSON, in which each type of stage has fields of its own.
export type Spec = any;

export function refuse(what: string): never {
  throw new Error(`it uses ${what}, which JavaScript's tokenizer can't match`);
}

const SPACES = /\p{White_Space}+/gu;
const WORDS =
  /[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_C}]+|[^\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_C}\p{White_Space}]+/gu;
const PUNCTUATION = /[\p{P}!-/:-@[-`{-~]/gu;
const GPT2_WORDS =
  /'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\p{White_Space}\p{L}\p{N}]+|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+/gu;
const IDEOGRAPHS =
  /[\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFAFF\u{20000}-\u{2A6DF}\u{2A700}-\u{2B81F}\u{2B920}-\u{2CEAF}\u{2F800}-\u{2FA1F}]/gu;

/** Rust's goes by single characters, so it has no final sigma. */
function lowercase(text: string): string {
  return text.replaceAll("Σ", "σ").toLowerCase();
}

/** JavaScript's `replaceAll` reads a dollar sign in the replacement. */
function literally(spec: Spec): Spec {
  return { ...spec, content: spec.content.replaceAll("$", "$$$$") };
}

export function normalizer(spec: Spec): (text: string) => string {
  switch (spec.type) {
    case "Sequence": {
      const stages = (spec.normalizers as Spec[]).map(normalizer);
      return (text) => stages.reduce((result, stage) => stage(result), text);
    }
    case "BertNormalizer": {
      const strip_accents = spec.strip_accents ?? spec.lowercase;
      const rest = new library.BertNormalizer({
        ...spec,
        strip_accents,
        handle_chinese_chars: false,
        lowercase: false,
      });
      return (text) => {
        const result = rest.normalize(spec.handle_chinese_chars ? text.replace(IDEOGRAPHS, " $& ") : text);
        return spec.lowercase ? lowercase(result) : result;
      };
    }
    case "Lowercase":
      return lowercase;
    case "Precompiled":
      return charsmapNormalizer(spec.precompiled_charsmap ?? "");
    case "Strip":
      return (text) => trimSpaces(text, spec.strip_left, spec.strip_right);
    case "Prepend":
      return (text) => text && spec.prepend + text;
    case "Replace":
      return new library.ReplaceNormalizer(literally(spec));
    case "StripAccents":
      return new library.StripAccentsNormalizer(spec);
    case "NFC":
    case "NFD":
    case "NFKC":
    case "NFKD":
      return (text) => text.normalize(spec.type);
    default:
      refuse(`the normalizer ${shown(spec.type)}`);
  }
}

/** `isFirst` is whether the text starts the whole input. */
type Splitter = (text: string, isFirst: boolean) => string[];

/** Whether a part goes on the end of the one before it, by whether that and this are delimiters. */
const JOINS: Record<string, (before: boolean, own: boolean) => boolean> = {
  Isolated: () => false,
  Removed: () => false,
  Contiguous: (before, own) => before === own,
  MergedWithPrevious: (before, own) => own && !before,
  MergedWithNext: (before, own) => before && !own,
};

function splitter(pattern: RegExp, behavior: string, invert = false): Splitter {
  if (!Object.hasOwn(JOINS, behavior)) refuse(`the split ${shown(behavior)}`);
  return (text) => {
    const pieces: string[] = [];
    let before: boolean | undefined;
    const add = (part: string, isDelimiter: boolean) => {
      if (!part || (isDelimiter && behavior === "Removed")) return;
      pieces.push(before !== undefined && JOINS[behavior](before, isDelimiter) ? pieces.pop() + part : part);
      before = isDelimiter;
    };
    let end = 0;
    for (const { 0: found, index } of text.matchAll(pattern)) {
      add(text.slice(end, index), invert);
      add(found, !invert);
      end = index + found.length;
    }
    add(text.slice(end), invert);
    return pieces;
  };
}

function inTurn(...stages: Splitter[]): Splitter {
  return (text, isFirst) =>
    stages.reduce((pieces, stage) => pieces.flatMap((piece, index) => stage(piece, isFirst && index === 0)), [text]);
}

function patternOf(pattern: Spec): RegExp {
  const spec: Spec = { pattern, invert: true };
  return new library.SplitPreTokenizer(spec).pattern ?? refuse(`the pattern ${JSON.stringify(pattern)}`);
}

function prependScheme(spec: Spec): string {
  return spec.add_prefix_space === false ? "never" : (spec.prepend_scheme ?? "always");
}

export function preTokenizer(spec: Spec): Splitter {
  switch (spec.type) {
    case "Sequence":
      return inTurn(...(spec.pretokenizers as Spec[]).map(preTokenizer));
    case "BertPreTokenizer":
      return inTurn(splitter(SPACES, "Removed"), splitter(PUNCTUATION, "Isolated"));
    case "ByteLevel": {
      const bytes = new library.ByteLevelPreTokenizer({ ...spec, add_prefix_space: false, use_regex: false });
      return inTurn(
        (text) => [spec.add_prefix_space && !text.startsWith(" ") ? ` ${text}` : text],
        spec.use_regex === false ? (text) => [text] : splitter(GPT2_WORDS, "Isolated"),
        (text) => bytes.pre_tokenize_text(text),
      );
    }
    case "Metaspace": {
      const { replacement } = spec;
      const scheme = prependScheme(spec);
      const marked: Splitter = (text, isFirst) => {
        const result = text.replaceAll(" ", () => replacement);
        const prepends = scheme === "always" || (scheme === "first" && isFirst);
        return [prepends && !result.startsWith(replacement) ? replacement + result : result];
      };
      if (spec.split === false) return marked;
      return inTurn(marked, splitter(patternOf({ String: replacement }), "MergedWithNext"));
    }
    case "Split":
      return splitter(patternOf(spec.pattern), spec.behavior, spec.invert);
    case "Digits":
      return splitter(/\p{N}/gu, spec.individual_digits ? "Isolated" : "Contiguous");
    case "Punctuation":
      return splitter(PUNCTUATION, spec.behavior ?? "Isolated");
    case "Whitespace":
      return splitter(WORDS, "Removed", true);
    case "WhitespaceSplit":
      return splitter(SPACES, "Removed");
    default:
      refuse(`the pre-tokenizer ${shown(spec.type)}`);
  }
}

/** Rust's gives U+FFFD for each byte of a run that is not all UTF-8. */
function joinBytes(tokens: string[]): string[] {
  const byteOf = (token: string) => Number(/^<(0x[0-9A-Fa-f]{2})>$/.exec(token)?.[1]);
  const run: number[] = [];
  return tokens.flatMap((token, index) => {
    if (Number.isNaN(byteOf(token))) return [token];
    run.push(byteOf(token));
    if (!Number.isNaN(byteOf(tokens[index + 1] ?? ""))) return [];
    const bytes = Uint8Array.from(run.splice(0));
    try {
      return [new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes)];
    } catch {
      return Array.from(bytes, () => "\ufffd");
    }
  });
}

export function decoder(spec: Spec): (tokens: string[]) => string[] {
  const chain = (stage: library.Decoder) => (tokens: string[]) => stage.decode_chain(tokens);
  switch (spec.type) {
    case "Sequence": {
      const stages = (spec.decoders as Spec[]).map(decoder);
      return (tokens) => stages.reduce((result, stage) => stage(result), tokens);
    }
    case "ByteLevel": {
      // A token with a character that stands for no byte, as an added one may have, is its own text.
      const bytes = new library.ByteLevelPreTokenizer({ ...spec, add_prefix_space: false, use_regex: false });
      const spelled = (token: string) => (/^[!-~¡-¬®-Ń]*$/.test(token) ? [token] : bytes.pre_tokenize_text(token));
      const stage = new library.ByteLevelDecoder(spec);
      return (tokens) => stage.decode_chain(tokens.flatMap(spelled));
    }
    case "Metaspace": {
      const first = prependScheme(spec) === "never" ? " " : "";
      return (tokens) => tokens.map((token, index) => token.replaceAll(spec.replacement, index === 0 ? first : " "));
    }
    case "ByteFallback":
      return joinBytes;
    case "Replace":
      return chain(new library.ReplaceDecoder(literally(spec)));
    case "WordPiece":
      return chain(new library.WordPieceDecoder(spec));
    case "BPEDecoder":
      return chain(new library.BPEDecoder(spec));
    case "Fuse":
      return chain(new library.FuseDecoder(spec));
    case "Strip":
      return chain(new library.StripDecoder(spec));
    default:
      refuse(`the decoder ${shown(spec.type)}`);
  }
}
