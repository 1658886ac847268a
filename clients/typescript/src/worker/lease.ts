import { type MessageInitShape, create } from "@bufbuild/protobuf";
import { randomUUID } from "node:crypto";
import { StoppedError } from "../errors.js";
import { hasReason, messageOf } from "../faults.js";
import * as v1 from "../proto.js";
import { Switch, onAbort, pause } from "../signals.js";
import type { Caller } from "../transport/caller.js";
import { eventsOf, rpc } from "../transport/events.js";
import type { Origin } from "../values/file.js";
import { Secrets } from "./secrets.js";

/** Most work is done sooner, and so needs no stream to hear of a cancel. */
const UNWATCHED_MS = 200;
/** A worker that is stopping waits no longer for a server that is down. */
const TIME_TO_GIVE_BACK_MS = 5000;

export type Offer = v1.Delivery & { handoff: v1.Handoff; lease: v1.Lease };
export type Report = MessageInitShape<typeof v1.ReportProgressRequestSchema>;

/** What all of a worker's leases share. */
export interface Workplace {
  /** Calls with the agent's token. */
  agent: Caller;
  stop: AbortSignal;
  graceMs: number;
  log: (line: string) => void;
}

/** One lease: its end, and the calls that are made under it. */
export class Lease {
  /** Set once the lease is known to be over, or is given up. */
  readonly ended = new Switch();
  /** Set once the handoff has a child. */
  readonly hasDelegated = new Switch();
  /** Calls with the lease's token, which outlives the agent's. It waits out any outage, as the lease does. */
  readonly holder: Caller;
  readonly origin: Origin;
  readonly secrets: Secrets;
  /** The slot's next offer, if one came with the reply to the result. */
  nextOffer: v1.Delivery | undefined;
  readonly #agent: Caller;

  constructor(
    readonly workplace: Workplace,
    readonly delivery: Offer,
    /** What to ask for with the result, if anything. */
    private readonly next: () => v1.ReceiveHandoffRequest | undefined,
  ) {
    this.#agent = workplace.agent.with({ patienceMs: Infinity, signal: this.ended.signal });
    this.holder = this.#agent.with({ token: delivery.lease.token });
    this.origin = { caller: this.holder, handoffId: delivery.handoff.id };
    this.secrets = new Secrets(delivery.lease);
    if (delivery.handoff.liveChildren > 0) this.hasDelegated.set();
  }

  log(line: string): void {
    this.workplace.log(`handoff ${this.delivery.handoff.id}: ${this.secrets.redacted(line)}`);
  }

  /** Awaits a call under the lease, and ends the run if that shows the lease to be lost. */
  async record<T>(call: Promise<T>): Promise<T> {
    try {
      return await call;
    } catch (error) {
      if (!hasReason(error, "LEASE_LOST")) throw error;
      this.ended.set();
      throw new StoppedError();
    }
  }

  async report(report: Report): Promise<void> {
    if ((await this.record(this.holder.call(rpc.reportProgress, report))).stop) this.ended.set();
  }

  /** A cancel shows here at once, where the next heartbeat may be far off. */
  async watch(): Promise<void> {
    if (!(await pause(UNWATCHED_MS, this.ended.signal))) return;
    try {
      // Only the agent's token reads the last event. Once that has expired, the lease's still shows the end.
      await this.#follow(this.#agent).catch((error: unknown) => {
        if (!hasReason(error, "UNAUTHENTICATED")) throw error;
        return this.#follow(this.holder);
      });
    } catch (error) {
      if (this.ended.isSet) return;
      if (!hasReason(error, "LEASE_LOST")) return this.log(`the lease cannot be watched: ${messageOf(error)}`);
    }
    this.ended.set();
  }

  async #follow(caller: Caller): Promise<void> {
    const { id, lastSequence } = this.delivery.handoff;
    for await (const { reason, state } of eventsOf(caller, id, lastSequence)) {
      if (reason === v1.EventReason.DELEGATED) this.hasDelegated.set();
      // An event, such as an approval, can come between the offer and its acceptance.
      if (state !== v1.HandoffState.OFFERED && state !== v1.HandoffState.WORKING) return;
    }
  }

  /** Also asks for the slot's next offer, which saves a call. */
  async submit(fields: MessageInitShape<typeof v1.SubmitResultRequestSchema>): Promise<v1.SubmitResultResponse> {
    const request = { ...create(v1.SubmitResultRequestSchema, fields), requestId: randomUUID() };
    const next = this.next();
    if (next) {
      const asking = { ...request, leaseToken: this.delivery.lease.token, next };
      try {
        const response = await this.untilOverdue((signal) =>
          this.#agent.with({ signal }).call(rpc.submitResult, asking),
        );
        this.nextOffer = response.next;
        return response;
      } catch (error) {
        if (!hasReason(error, "UNAUTHENTICATED")) throw error;
      }
    }
    return this.untilOverdue((signal) => this.holder.with({ signal }).call(rpc.submitResult, request));
  }

  async release(request: MessageInitShape<typeof v1.ReleaseHandoffRequestSchema>): Promise<void> {
    await this.untilOverdue((signal) => this.holder.with({ signal }).call(rpc.releaseHandoff, request));
  }

  /** For the last calls. The lease's end does not cut them short, since they may be its cause. */
  async untilOverdue<T>(call: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const overdue = new Switch();
    const detach = onAbort(this.workplace.stop, () => {
      void pause(TIME_TO_GIVE_BACK_MS, overdue.signal).then((isOverdue) => {
        if (!isOverdue) return;
        overdue.set(new Error("the server did not answer before the worker stopped"));
        this.ended.set();
      });
    });
    try {
      return await call(overdue.signal);
    } finally {
      detach();
      overdue.set();
    }
  }
}

/** The transfer's, where there is one. */
export function payloadOf(delivery: v1.Delivery): string {
  return delivery.transfer?.payloadJson || (delivery.envelope?.payloadJson ?? "");
}
