/** Checks of what callers give, for which JavaScript has no types. */

import { RunError, type RushlightError } from "./errors.js";

/** What a value is, for a message. */
export function shown(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value.slice(0, 80));
  if (typeof value === "function") return "a function";
  if (typeof value === "bigint") return `${value}n`;
  return typeof value === "object" && value !== null ? kindOf(value) : String(value);
}

/** Such as "Float32Array", even for a value of another frame, where `instanceof` fails. */
export function kindOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice(8, -1);
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return kindOf(value) === "Object";
}

export type Rule = readonly [expected: string, holds: (value: unknown) => boolean];

export const ANY: Rule = ["anything", () => true];
export const BOOLEAN: Rule = ["true or false", (value) => typeof value === "boolean"];
export const NUMBER: Rule = ["a number", (value) => typeof value === "number"];
export const NOT_NEGATIVE: Rule = ["0 or more", (value) => typeof value === "number" && value >= 0];
export const POSITIVE: Rule = ["above 0", (value) => typeof value === "number" && value > 0];
export const RECORD: Rule = ["an object", isRecord];
// A lone surrogate has no UTF-8.
export const TEXT: Rule = ["valid text", (value) => typeof value === "string" && !/\p{Cs}/u.test(value)];

export function whole(least: number, most = Number.MAX_SAFE_INTEGER): Rule {
  const range = most === Number.MAX_SAFE_INTEGER ? `of ${least} or more` : `from ${least} to ${most}`;
  return [
    `a whole number ${range}`,
    (value) => Number.isInteger(value) && least <= Number(value) && Number(value) <= most,
  ];
}

export function check(value: unknown, name: string, [expected, holds]: Rule, kind = RunError): void {
  if (!holds(value)) throw new kind(`expected ${name} to be ${expected}, got ${shown(value)}`);
}

/** An option that is misspelled, or is Python's alone, must not be ignored. */
export function checkOptions(
  options: object,
  rules: Record<string, Rule>,
  kind: typeof RushlightError = RunError,
): void {
  check(options, "the options", RECORD, kind);
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(rules, name)) {
      throw new kind(`there is no option ${shown(name)}; there are ${Object.keys(rules).join(", ")}`);
    }
    if (value !== undefined) check(value, name, rules[name], kind);
  }
}
