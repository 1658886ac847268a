import { setMaxListeners } from "node:events";
import { setTimeout } from "node:timers/promises";
import { StoppedError } from "./errors.js";

/** Node fires a longer timer at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** Shared, since each handoff sets several switches off and a stack trace is costly. */
const STOPPED = new StoppedError();

/**
 * A signal that is set off by hand or by a parent. Set it off when done with it, which frees it from its
 * parents: `AbortSignal.any` in Node 20 never does.
 */
export class Switch {
  readonly #controller = new AbortController();
  readonly signal: AbortSignal = this.#controller.signal;
  readonly #detachers: (() => void)[] = [];

  constructor(...parents: (AbortSignal | undefined)[]) {
    setMaxListeners(0, this.signal);
    for (const parent of parents) this.#detachers.push(onAbort(parent, () => this.set(parent?.reason)));
  }

  get isSet(): boolean {
    return this.signal.aborted;
  }

  set(reason: unknown = STOPPED): void {
    this.#controller.abort(reason);
    for (const detach of this.#detachers.splice(0)) detach();
  }
}

/** Also acts on a signal that is aborted already. Gives the function that stops listening. */
export function onAbort(signal: AbortSignal | undefined, act: () => void): () => void {
  if (signal?.aborted) act();
  else signal?.addEventListener("abort", act, { once: true });
  return () => signal?.removeEventListener("abort", act);
}

export function aborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => onAbort(signal, resolve));
}

/** Says whether the whole time has passed. */
export function pause(ms: number, signal?: AbortSignal): Promise<boolean> {
  return setTimeout(Math.min(ms, LONGEST_TIMER_MS), true, { signal }).catch(() => false);
}
