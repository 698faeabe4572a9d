/** What a language model's file says of itself, as text/record.py writes it. */

import { failingAs, LoadError } from "../errors.js";

export const TEXT_KEY = "rushlight.text";
export const TOKENIZER_KEY = "rushlight.tokenizer";

export interface TextRecord {
  /** Empty if there is none. */
  chatTemplate: string;
  /** The template's variables, such as bos_token. */
  specialTokens: Record<string, string>;
  /** Those that the tokenizer names as such. */
  controlTokens: string[];
  stopTokens: number[];
  stopStrings: string[];
}

export function readRecord(metadata: (key: string) => string | undefined, stopTokens: number[]): TextRecord {
  return failingAs(LoadError, `the file's ${TEXT_KEY} entry is damaged`, () => {
    const fields = JSON.parse(metadata(TEXT_KEY) ?? "");
    return {
      chatTemplate: String(fields.chat_template ?? ""),
      specialTokens: { ...fields.special_tokens },
      controlTokens: (fields.control_tokens ?? []).map(String),
      stopTokens,
      stopStrings: (fields.generation?.stop_strings ?? []).map(String),
    };
  });
}
