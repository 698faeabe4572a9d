import type { Session } from "./session.js";

/** What modules, language models and tasks share. */
export class Loaded {
  /** How many a run uses at most. */
  readonly threads: number;
  /** Whether the kernels use it. */
  readonly relaxedSimd: boolean;
  /** @internal */
  protected readonly session: Session;

  /** @internal */
  constructor(session: Session) {
    this.session = session;
    this.threads = session.threads;
    this.relaxedSimd = session.relaxedSimd;
  }

  /** Ends its workers at once, which gives all of its memory back. A call that is under way rejects. */
  free(): void {
    this.session.end("the model has been freed");
  }
}
