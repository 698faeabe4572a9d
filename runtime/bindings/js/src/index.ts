/** Runs .pte files in a browser or in Node. Each loaded file lives in a worker of its own. */

export { LoadError, RunError, RushlightError } from "./errors.js";
export type { Generation, LanguageModel } from "./language_model.js";
export * as text from "./language_model.js";
export { load, type Module } from "./module.js";
export type { Task } from "./tasks.js";
export * as tasks from "./tasks.js";
export type * from "./types.js";
