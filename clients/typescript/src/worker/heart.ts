import { Worker as Thread } from "node:worker_threads";
import { hasReason, messageOf } from "../faults.js";
import { type Switch, onAbort, pause } from "../signals.js";
import type { Caller } from "../transport/caller.js";
import { rpc } from "../transport/events.js";

/** Has the thread renew a lease, or with no period stop that. */
export interface HeartOrder {
  token: string;
  periodMs?: number;
}

/** Renews a lease until the signal aborts. Says whether the lease ended first. */
export async function beat(caller: Caller, token: string, periodMs: number, signal: AbortSignal): Promise<boolean> {
  // A slow beat is not cut short: repeats would only add to the load of a server that is behind.
  const holder = caller.with({ token, patienceMs: Infinity, signal });
  while (await pause(periodMs / 3, signal)) {
    try {
      if ((await holder.call(rpc.reportProgress, {})).stop) return true;
    } catch (error) {
      // Other failures show when the result is submitted.
      if (hasReason(error, "LEASE_LOST")) return true;
    }
  }
  return false;
}

/** Renews leases from a thread of its own, so that a handler which blocks the event loop loses none. */
export class Heart {
  readonly #caller: Caller;
  readonly #leases = new Map<string, { periodMs: number; ended: Switch }>();
  #thread: Thread | undefined;

  constructor(caller: Caller, log: (line: string) => void) {
    this.#caller = caller;
    const options = { workerData: caller.connection.endpoint, execArgv: [] };
    this.#thread = new Thread(new URL("./heart-thread.js", import.meta.url), options)
      .on("message", (token: string) => this.#leases.get(token)?.ended.set())
      .on("error", (error) => {
        // A bundler may have left the thread's file out.
        log(`heartbeats share the handlers' thread from now on: ${messageOf(error)}`);
        this.#thread = undefined;
        for (const [token, { periodMs, ended }] of this.#leases) this.keep(token, periodMs, ended);
      });
  }

  /** Renews a lease until `ended` is set, and sets that if the lease is lost. */
  keep(token: string, periodMs: number, ended: Switch): void {
    if (!this.#thread) {
      void beat(this.#caller, token, periodMs, ended.signal).then(() => ended.set());
      return;
    }
    this.#leases.set(token, { periodMs, ended });
    this.#thread.postMessage({ token, periodMs } satisfies HeartOrder);
    onAbort(ended.signal, () => {
      this.#leases.delete(token);
      this.#thread?.postMessage({ token } satisfies HeartOrder);
    });
  }

  async stop(): Promise<void> {
    await this.#thread?.terminate();
  }
}
