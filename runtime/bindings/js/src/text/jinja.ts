/**
 * Runs a template with Hugging Face's Jinja, within limits, since it comes from the file. That library prints, compares
 * and strips as JavaScript does, so those steps of a template become calls of functions that do as Python does.
 */

import { Environment, Interpreter, parse, tokenize } from "@huggingface/jinja";
import { strip } from "./strings.js";

const LONGEST_SOURCE = 1 << 17;
const LARGEST_VALUE = 1 << 23;
const LONGEST_RANGE = 100_000;
const MOST_SECONDS = 5;

// biome-ignore lint/suspicious/noExplicitAny: the library does not export the types of its nodes.
type Node = any;
type Value = ReturnType<Environment["lookupVariable"]>;

function str({ type, value }: Value): string {
  if (type === "StringValue" || type === "IntegerValue") return String(value);
  if (type === "BooleanValue") return value ? "True" : "False";
  if (type === "NullValue" || type === "UndefinedValue") return type === "NullValue" ? "None" : "";
  throw new Error("it prints a list, a dict or a float without tojson, which JavaScript can't spell as Python does");
}

function areEqual({ type, value: a }: Value, { type: other, value: b }: Value): boolean {
  if (type === "NullValue" || other === "NullValue") return type === other;
  if (Array.isArray(a) && Array.isArray(b)) return a.length === b.length && a.every((item, i) => areEqual(item, b[i]));
  if (a instanceof Map && b instanceof Map) {
    return a.size === b.size && [...a].every(([key, item]) => b.has(key) && areEqual(item, b.get(key) as Value));
  }
  return (typeof a === "boolean" ? Number(a) : a) === (typeof b === "boolean" ? Number(b) : b);
}

function stripper(sides: "l" | "r" | "lr") {
  return (text: Value, letters?: Value) => {
    if (text.type !== "StringValue") throw new Error("it strips what is not a string");
    return strip(str(text), sides, letters && letters.type !== "NullValue" ? str(letters) : undefined);
  };
}

const STRIPS = { strip: stripper("lr"), lstrip: stripper("l"), rstrip: stripper("r") };
const AS_IN_PYTHON = { str, "==": areEqual, "!=": (a: Value, b: Value) => !areEqual(a, b), ...STRIPS };

/** No template can spell the function's name, which ends in a space. */
function call(name: string, ...args: Node[]): Node {
  return { type: "CallExpression", callee: { type: "Identifier", value: `${name} ` }, args };
}

const STATEMENTS = ["If", "For", "Set", "Macro", "Comment", "Break", "Continue", "CallStatement", "FilterStatement"];

function rewritten(node: Node): Node {
  if (Array.isArray(node)) return node.map(rewritten);
  if (node instanceof Map) return new Map(rewritten([...node]));
  if (typeof node !== "object" || node === null) return node;
  for (const [field, child] of Object.entries(node)) node[field] = rewritten(child);
  for (const block of ["body", "alternate", "defaultBlock"]) {
    node[block] &&= node[block].map((part: Node) => (STATEMENTS.includes(part.type) ? part : call("str", part)));
  }
  const operator = node.type === "BinaryExpression" && node.operator.value;
  if (operator === "==" || operator === "!=") return call(operator, node.left, node.right);
  if (operator === "~") return { ...node, left: call("str", node.left), right: call("str", node.right) };
  const filter = node.type === "FilterExpression" && (node.filter.callee ?? node.filter).value;
  if (filter === "string") return call("str", node.operand);
  if (filter === "trim") return call("strip", call("str", node.operand), ...(node.filter.args ?? []));
  const method = node.type === "CallExpression" && node.callee.computed === false && node.callee.property.value;
  return Object.hasOwn(STRIPS, method) ? call(method, node.callee.object, ...node.args) : node;
}

function range(...bounds: number[]): number[] {
  const [start, stop, step = 1] = bounds.length === 1 ? [0, ...bounds] : bounds;
  const length = Math.max(Math.ceil((stop - start) / step), 0);
  if (!(length <= LONGEST_RANGE)) throw new Error(`it makes a range of more than ${LONGEST_RANGE} numbers`);
  return Array.from({ length }, (_, index) => start + index * step);
}

/** In English, as Python's is, and not in the user's language. */
function strftimeNow(layout: string): string {
  const now = new Date();
  const two = (number: number) => String(number).padStart(2, "0");
  const named = (options: Intl.DateTimeFormatOptions) => now.toLocaleDateString("en-US", options);
  const fields: Record<string, string> = {
    Y: String(now.getFullYear()),
    m: two(now.getMonth() + 1),
    d: two(now.getDate()),
    H: two(now.getHours()),
    M: two(now.getMinutes()),
    S: two(now.getSeconds()),
    b: named({ month: "short" }),
    B: named({ month: "long" }),
    a: named({ weekday: "short" }),
    A: named({ weekday: "long" }),
    "%": "%",
  };
  return layout.replace(/%(.)/g, (code, letter) => fields[letter] ?? fail(`strftime_now has no ${code} in JavaScript`));
}

function fail(message: string): never {
  throw new Error(message);
}

const GLOBALS = { range, strftime_now: strftimeNow, raise_exception: fail };
const CONSTANTS = { true: true, True: true, false: false, False: false, none: null, None: null };

class LimitedInterpreter extends Interpreter {
  readonly #deadline = performance.now() + 1000 * MOST_SECONDS;

  override evaluate(node: Node, environment: Environment): Value {
    if (performance.now() > this.#deadline) fail(`it takes more than ${MOST_SECONDS} seconds`);
    const result = super.evaluate(node, environment);
    if (Number((result?.value as string)?.length) > LARGEST_VALUE)
      fail(`it makes a value longer than ${LARGEST_VALUE}`);
    return result;
  }
}

export interface Template {
  /** The text and the strings in it, without its code. */
  literals: string[];
  render(variables: Record<string, unknown>): string;
}

export function compile(source: string): Template {
  if (source.length > LONGEST_SOURCE) fail(`it has more than ${LONGEST_SOURCE} characters`);
  const tokens = tokenize(source.replace(/\r\n?/g, "\n"), { lstrip_blocks: true, trim_blocks: true });
  const literals = tokens.filter(({ type }) => type === "Text" || type === "StringLiteral").map(({ value }) => value);
  const program = rewritten(parse(tokens));
  const render = (variables: Record<string, unknown>) => {
    const environment = new Environment();
    for (const [name, value] of Object.entries({ ...GLOBALS, ...variables, ...CONSTANTS }))
      environment.set(name, value);
    for (const [name, apply] of Object.entries(AS_IN_PYTHON)) {
      // Unlike a function that is simply set, this one sees the types of its arguments.
      const value = (args: [Value, Value]) => new Environment().set("result", apply(...args));
      Object.assign(environment.set(`${name} `, apply), { value });
    }
    return String(new LimitedInterpreter(environment).run(program).value);
  };
  return { literals, render };
}
