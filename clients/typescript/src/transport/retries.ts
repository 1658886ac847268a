import { isTransient } from "../faults.js";
import { pause } from "../signals.js";
import type { Caller } from "./caller.js";
import { fromElsewhere, fromServer, isStatus } from "./failure.js";

const FIRST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 2000;
/** For an address that has never answered as Baton. */
const PATIENCE_WITH_STRANGERS_MS = 2000;
/** A call that was open for this long, and then cut by something other than Baton, met an idle timeout. */
const IDLE_MS = 500;

/** When to repeat one call, and how long to pause first. */
export class Retries {
  readonly #caller: Caller;
  #failingSince?: number;
  #pauseMs = FIRST_PAUSE_MS;
  #token = "";
  #triedAt = 0;

  constructor(caller: Caller) {
    this.#caller = caller;
  }

  /** Gives the token for the next try. */
  begin(): string {
    this.#caller.signal?.throwIfAborted();
    this.#triedAt = performance.now();
    return (this.#token = this.#caller.token());
  }

  succeeded(): void {
    this.#caller.connection.hasAnswered = true;
    this.#failingSince = undefined;
    this.#pauseMs = FIRST_PAUSE_MS;
  }

  /** Pauses if the call is worth repeating, and otherwise throws its error. */
  async pauseAfter(failure: unknown, mayHaveIdled = false): Promise<void> {
    const { connection, signal, patienceMs } = this.#caller;
    signal?.throwIfAborted();
    if (!isStatus(failure)) throw failure;
    const answer = fromServer(failure);
    const error = answer ?? fromElsewhere(failure, connection.endpoint.target);
    connection.hasAnswered ||= answer !== undefined;
    if (error.reason === "UNAUTHENTICATED" && this.#caller.token({ fresh: true }) !== this.#token) return;
    if (!isTransient(error)) throw error;
    const now = performance.now();
    if (mayHaveIdled && !answer && now - this.#triedAt >= IDLE_MS) {
      this.#failingSince = undefined;
      return;
    }
    const pauseMs = (error.retryAfterMs ?? 0) + this.#pauseMs * Math.random();
    this.#pauseMs = Math.min(LONGEST_PAUSE_MS, this.#pauseMs * 2);
    const allowedMs = connection.hasAnswered ? patienceMs : Math.min(patienceMs, PATIENCE_WITH_STRANGERS_MS);
    if (now - (this.#failingSince ??= now) + pauseMs >= allowedMs) throw error;
    await pause(pauseMs, signal);
  }
}
