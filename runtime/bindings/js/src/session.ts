/** The workers of one loaded file. They have a memory of their own, so ending them frees all of it. */

import { binary, hasRelaxedSimd } from "./binaries.js";
import { ANY, BOOLEAN, checkOptions, type Rule, whole } from "./checks.js";
import { LoadError, messageOf, RunError } from "./errors.js";
import { canShareMemory, defaultThreads, startThread, type Thread } from "./host.js";
import type { Opening, Reply } from "./messages.js";
import { nameOf, openSource } from "./sources.js";
import type { LoadOptions, Source } from "./types.js";
import type { Handlers } from "./worker/main.js";

// The most that the runtime allocates in one piece.
const LARGEST_FILE = 2 ** 31 - 1;
const MOST_THREADS = 64;
// Past its limit, a browser holds new workers back and says nothing. Firefox allows 512 for a site.
const MOST_SECONDS_TO_START = 60;

const LOAD_RULES: Record<keyof LoadOptions, Rule> = {
  threads: whole(1),
  data: ANY,
  memoryLimit: whole(1),
  relaxedSimd: BOOLEAN,
  onProgress: ["a function", (value) => typeof value === "function"],
  signal: ["an AbortSignal", (value) => value instanceof AbortSignal],
};

type Result<Name extends keyof Handlers> = Awaited<ReturnType<Handlers[Name]>>;

export class Session {
  threads = 1;
  relaxedSimd = false;
  readonly #workers: Thread[] = [];
  readonly #waiting = new Map<number, { resolve(result: never): void; reject(error: Error): void }>();
  readonly #end = new AbortController();
  #calls = 0;

  /** Starts workers and gives them the files. `open` then makes of those what the caller gets. */
  static async load<T>(
    source: Source,
    options: LoadOptions & { cacheTokens?: number },
    open: (session: Session, opening: Opening) => Promise<T>,
    moreRules: Record<string, Rule> = {},
  ): Promise<T> {
    checkOptions(options, { ...LOAD_RULES, ...moreRules }, LoadError);
    const { signal } = options;
    signal?.throwIfAborted();
    const session = new Session();
    const giveUp = () => session.end("the load was given up");
    signal?.addEventListener("abort", giveUp);
    try {
      const ended = new Promise<never>((_, reject) => {
        session.#end.signal.addEventListener("abort", () => reject(session.#end.signal.reason));
      });
      return await open(session, await Promise.race([session.#prepare(source, options), ended]));
    } catch (error) {
      session.end("the load failed");
      signal?.throwIfAborted();
      throw error instanceof LoadError ? error : new LoadError(messageOf(error));
    } finally {
      signal?.removeEventListener("abort", giveUp);
    }
  }

  /** Has the first worker run one of its handlers. Calls are answered in order. */
  call<Name extends keyof Handlers>(name: Name, args: Parameters<Handlers[Name]>, transfer: Transferable[] = []) {
    return new Promise<Result<Name>>((resolve, reject) => {
      this.#end.signal.throwIfAborted();
      const id = ++this.#calls;
      try {
        this.#workers[0].postMessage({ id, name, args }, transfer);
      } catch (error) {
        throw new RunError(`expected plain data, which can be sent to a worker: ${messageOf(error)}`);
      }
      this.#waiting.set(id, { resolve, reject });
      this.#workers[0].ref?.();
    });
  }

  /** Calls that are under way, and all later ones, fail for this reason. */
  end(why: string): void {
    this.#end.abort(new RunError(why));
    for (const worker of this.#workers.splice(0)) worker.terminate();
    for (const { reject } of this.#waiting.values()) reject(this.#end.signal.reason);
    this.#waiting.clear();
  }

  async #prepare(source: Source, options: LoadOptions & { cacheTokens?: number }): Promise<Opening> {
    this.threads = canShareMemory() ? Math.min(options.threads ?? (await defaultThreads()), MOST_THREADS) : 1;
    this.relaxedSimd = options.relaxedSimd !== false && hasRelaxedSimd();
    await this.#addWorker();
    const data = [options.data ?? []].flat();
    const path = nameOf(source) ?? "the file";
    // The worker knows a file by its name, and two Files may have the same one.
    const names = [path, ...data.map(nameOf)];
    const dataPaths = names.slice(1).map((name, at) => (name && names.indexOf(name) > at ? name : `data[${at}]`));
    const sendAll = async () => {
      await this.#send(source, path, options);
      for (const [index, each] of data.entries()) await this.#send(each, dataPaths[index], options);
    };
    await Promise.all([this.#startRuntime(), sendAll()]);
    const [memoryLimit, cacheTokens] = [options.memoryLimit, options.cacheTokens].map((n = 0) =>
      Math.min(n, 2 ** 32 - 1),
    );
    return { path, dataPaths, threads: this.threads, memoryLimit, cacheTokens };
  }

  async #addWorker(): Promise<Thread> {
    const worker = await startThread<Reply>(
      (reply) => this.#receive(reply),
      (why) => this.end(`a worker failed: ${why}`),
    );
    if (this.#end.signal.aborted) worker.terminate();
    this.#end.signal.throwIfAborted();
    this.#workers.push(worker);
    return worker;
  }

  async #startRuntime(): Promise<void> {
    const code = await binary(this.relaxedSimd);
    // The memory goes to helpers on channels of their own. Had the page seen it, it would last until a collection there.
    const channels = Array.from({ length: this.threads - 1 }, () => new MessageChannel());
    const toHelpers = channels.map(({ port1 }) => port1);
    const helping = channels.map(async ({ port2 }) => {
      const helper = await this.#addWorker();
      helper.postMessage({ id: 0, name: "help", args: [code, port2] }, [port2]);
      helper.unref?.();
    });
    const late = `the workers did not start in ${MOST_SECONDS_TO_START} seconds; the page may have too many, so free a module`;
    const deadline = setTimeout(() => this.end(late), 1000 * MOST_SECONDS_TO_START);
    await Promise.all([this.call("start", [code, toHelpers], toHelpers), ...helping]).finally(() =>
      clearTimeout(deadline),
    );
  }

  async #send(source: Source, name: string, { onProgress }: LoadOptions): Promise<void> {
    const checkSize = (size: number) => {
      if (size > LARGEST_FILE) throw new Error(`its ${size} bytes are more than WebAssembly's address space can hold`);
    };
    try {
      const { size, pieces } = await openSource(source, this.#end.signal);
      checkSize(size ?? 0);
      await this.call("beginFile", [name]);
      let loaded = 0;
      for await (const piece of pieces) {
        loaded += piece.length;
        checkSize(loaded);
        await this.call("addToFile", [name, piece], [piece.buffer]);
        // A server of another origin need not show that it compresses.
        onProgress?.({ name, loaded, total: size !== undefined && size >= loaded ? size : undefined });
      }
    } catch (error) {
      this.#end.signal.throwIfAborted();
      throw new LoadError(`${name}: ${messageOf(error)}`);
    }
  }

  #receive({ id, result, failure, isFatal }: Reply): void {
    if (isFatal) {
      this.end(`the runtime has stopped, so load the file again: ${failure}`);
      return;
    }
    const waiting = this.#waiting.get(id);
    this.#waiting.delete(id);
    if (this.#waiting.size === 0) this.#workers[0]?.unref?.();
    if (failure === undefined) waiting?.resolve(result as never);
    else waiting?.reject(new RunError(failure));
  }
}
