/** What Python and Rust do with strings, where JavaScript does otherwise. */

/** The source of a pattern that finds the longest of these texts. */
export function anyOf(texts: Iterable<string>): string {
  const longestFirst = [...texts].sort((a, b) => b.length - a.length);
  return longestFirst.map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|") || "(?!)";
}

// All of them are below U+3001.
const SPACES = Array.from({ length: 0x3001 }, (_, code) => String.fromCharCode(code))
  .join("")
  .replace(/\P{White_Space}/gu, "");
const PYTHON_SPACES = `${SPACES}\x1c\x1d\x1e\x1f`;

/** Takes any of `letters` off the left or the right, or both. By default those that Python's `strip` does. */
export function strip(text: string, sides: "l" | "r" | "lr", letters = PYTHON_SPACES): string {
  const [all, unwanted] = [[...text], new Set(letters)];
  const isKept = (letter: string) => !unwanted.has(letter);
  const start = sides === "r" ? 0 : all.findIndex(isKept);
  return start < 0 ? "" : all.slice(start, sides === "l" ? undefined : all.findLastIndex(isKept) + 1).join("");
}

/** As Rust's `trim` does. */
export function trimSpaces(text: string, left = false, right = false): string {
  return left || right ? strip(text, left && right ? "lr" : left ? "l" : "r", SPACES) : text;
}
