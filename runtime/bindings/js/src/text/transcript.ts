/** An answer's text, token by token, up to a stop string. */

import { check, shown, whole } from "../checks.js";
import { RunError } from "../errors.js";
import { MOST_TOKENS, type Vocabulary } from "./vocabulary.js";

// What the bytes of an unfinished character decode to.
const UNFINISHED = "\ufffd";

/** Token ids, the model's own `ends` among them, and strings. */
export function sortStops(stops: unknown[], ends: number[], vocabulary: Vocabulary) {
  const tokens = new Set(ends);
  const strings: string[] = [];
  const idOf = (name: string) => vocabulary.added.get(name) as number;
  for (const stop of stops) {
    if (typeof stop !== "string" || stop === "") {
      check(stop, "each stop", ["a token id or some text", whole(0, MOST_TOKENS - 1)[1]]);
      tokens.add(stop as number);
      continue;
    }
    strings.push(stop);
    // The text of an answer leaves special tokens out. What follows an end token is never reached.
    const inside = [...vocabulary.special].filter((name) => name.length > 1 && stop.includes(name));
    if (vocabulary.special.has(stop)) {
      tokens.add(idOf(stop));
    } else if (inside.length > 0 && !inside.some((name) => stop.startsWith(name) && ends.includes(idOf(name)))) {
      throw new RunError(`no answer's text holds ${shown(stop)}, since ${inside[0]} is a special token: give it alone`);
    }
  }
  return { tokens, strings };
}

export class Transcript {
  hasStopped = false;
  readonly #vocabulary: Vocabulary;
  readonly #stops: string[];
  /** Whether a token starts with a space can depend on those before it. */
  #earlier: number[];
  /** The tokens of a character that is not finished. */
  #pending: number[] = [];
  /** Text that may yet become a stop string. */
  #held = "";

  constructor(vocabulary: Vocabulary, earlier: number[], stops: string[]) {
    this.#vocabulary = vocabulary;
    this.#earlier = earlier;
    this.#stops = stops;
  }

  add(token: number): string {
    this.#pending.push(token);
    const piece = this.#pendingText();
    if (!piece || piece.endsWith(UNFINISHED)) return "";
    this.#earlier = this.#pending.splice(0);
    return this.#upToStop(piece);
  }

  /** What was held back, up to the last whole character. */
  finish(): string {
    return this.#upToStop(this.#pendingText().replace(/\ufffd+$/, "")) + this.#held;
  }

  #pendingText(): string {
    const [before, after] = [[], this.#pending].map((ids) => [...this.#vocabulary.decode(this.#earlier.concat(ids))]);
    let shared = 0;
    while (shared < before.length && before[shared] === after[shared]) ++shared;
    return after.slice(shared).join("");
  }

  #upToStop(piece: string): string {
    const text = this.#held + piece;
    const starts = this.#stops.map((stop) => text.indexOf(stop)).filter((start) => start >= 0);
    if (starts.length > 0) {
      this.hasStopped = true;
      this.#held = "";
      return text.slice(0, Math.min(...starts));
    }
    let end = 0;
    while (end < text.length && !this.#stops.some((stop) => stop.startsWith(text.slice(end)))) ++end;
    this.#held = text.slice(end);
    return text.slice(0, end);
  }
}
