/** The base of all of rushlight's errors. */
export class RushlightError extends Error {
  override name = "RushlightError";
}

/** A file is missing, damaged or foreign, or needs something that this runtime lacks. */
export class LoadError extends RushlightError {
  override name = "LoadError";
}

/** A method was called wrongly, or failed while it ran. */
export class RunError extends RushlightError {
  override name = "RunError";
}

/** @internal */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** @internal Calls `action`, and puts `context` before the message of whatever it throws. */
export function failingAs<T>(kind: typeof RushlightError, context: string, action: () => T): T {
  try {
    return action();
  } catch (error) {
    throw new kind(`${context}: ${messageOf(error)}`);
  }
}
