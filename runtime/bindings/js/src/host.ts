/** All that differs between a browser and Node. */

export const isNode = typeof process === "object" && process.versions?.node !== undefined && !("Worker" in globalThis);

interface NodeModules {
  "fs/promises": typeof import("node:fs/promises");
  os: typeof import("node:os");
  worker_threads: typeof import("node:worker_threads");
}

/** By a name that no bundler can see, so that none looks for it. */
export function nodeModule<Name extends keyof NodeModules>(name: Name): Promise<NodeModules[Name]> {
  const specifier = `node:${name}`;
  return import(/* @vite-ignore */ /* webpackIgnore: true */ specifier);
}

/** One end of the channel between the page and a worker. */
export interface Port {
  postMessage(message: unknown, transfer: unknown): void;
}

export interface Thread extends Port {
  terminate(): void;
  /** Node's, for whether the worker keeps the process alive. */
  ref?(): void;
  unref?(): void;
}

export async function startThread<T>(
  onMessage: (message: T) => void,
  onFailure: (why: string) => void,
): Promise<Thread> {
  // Bundlers copy a file that is named in this way, and leave its content alone.
  const script = new URL("./worker.js", import.meta.url);
  if (isNode) {
    const { Worker } = await nodeModule("worker_threads");
    // The process's own options, such as --input-type, may not suit a worker.
    const worker = new Worker(script, { execArgv: [] });
    return worker.on("message", onMessage).on("error", (error) => onFailure(error.message));
  }
  const worker = new Worker(script.origin === location.origin ? script : importer(script), { type: "module" });
  worker.onmessage = (event) => onMessage(event.data);
  worker.onmessageerror = () => onFailure("the browser could not deliver its message");
  worker.onerror = (event) => onFailure(event.message ?? `${script} did not load`);
  return worker;
}

let importerUrl: string | undefined;

/** A worker's script must have the page's origin, but it may import one from a CDN: in WebKit, only dynamically. */
function importer(script: URL): string {
  const source = `const early = [];
    onmessage = (event) => early.push(event);
    import(${JSON.stringify(script)}).then(
      () => early.splice(0).forEach((event) => onmessage(event)),
      () => reportError(new Error(${JSON.stringify(`${script} did not load`)})),
    );`;
  importerUrl ??= URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  return importerUrl;
}

/** In a worker: hands each of the page's messages to `onMessage`, with the port to answer on. */
export async function listen<T>(onMessage: (message: T, port: Port) => void): Promise<void> {
  if (isNode) {
    const { parentPort } = await nodeModule("worker_threads");
    parentPort?.on("message", (message) => onMessage(message, parentPort));
  } else {
    globalThis.onmessage = (event) => onMessage(event.data, globalThis as unknown as Port);
    // The page gets this as the worker's error. Otherwise it would wait for an answer forever.
    globalThis.onmessageerror = () => {
      throw new Error("the browser could not deliver a message to it");
    };
  }
}

/** WebKitGTK calls a page isolated, and still shares nothing. */
export function canShareMemory(): boolean {
  return globalThis.crossOriginIsolated !== false && typeof SharedArrayBuffer === "function";
}

/** Hosts count hyperthreads and slow cores too, and more than half of those gain nothing. */
export async function defaultThreads(): Promise<number> {
  const cores = isNode ? (await nodeModule("os")).availableParallelism() : navigator.hardwareConcurrency || 1;
  return Math.min(Math.max(Math.min(cores, 2), cores >> 1), 8);
}
