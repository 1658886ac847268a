import type { MessageInitShape } from "@bufbuild/protobuf";
import { durationFromMs, durationMs } from "@bufbuild/protobuf/wkt";
import { hasReason, ignore, isTransient, messageOf } from "../faults.js";
import * as v1 from "../proto.js";
import { Switch, aborted, pause } from "../signals.js";
import { rpc } from "../transport/events.js";
import type { Origin } from "../values/file.js";
import { Attempt, MESSAGE_BYTES } from "./attempt.js";
import type { Heart } from "./heart.js";
import type { Job } from "./job.js";
import { Lease, type Offer, type Workplace, payloadOf } from "./lease.js";

const PATIENCE_MS = 10_000;
/** How long a result's reply may wait for the next offer. */
const NEXT_WAIT = durationFromMs(200);

export interface Handler<Payload> {
  readPayload: (json: string, origin: Origin) => Promise<Payload>;
  work: (payload: Payload, job: Job) => unknown;
}
type Answer = MessageInitShape<typeof v1.AcknowledgmentSchema>["answer"];

/** Takes work for an agent and fills its slots, until it is told to stop. */
export class Intake<Payload> {
  constructor(
    private readonly workplace: Workplace,
    private readonly heart: Heart,
    private readonly handler: Handler<Payload>,
    /** What each receive asks for. */
    private readonly terms: v1.ReceiveHandoffRequest,
  ) {}

  async run(slots: number): Promise<void> {
    // No more work is taken once this is set. What is under way goes on, unless the worker is stopped too.
    const closing = new Switch(this.workplace.stop);
    const running = Array.from({ length: slots }, () => this.#fillSlot("", closing).finally(() => closing.set()));
    for (const slot of await Promise.allSettled(running)) if (slot.status === "rejected") throw slot.reason;
  }

  /** With an ancestor, the slot is lent to work that its holder may be waiting for. */
  async #fillSlot(ancestorId: string, closing: Switch): Promise<void> {
    const terms = { ...this.terms, ancestorId, includeDeeper: ancestorId !== "" };
    const next = (): v1.ReceiveHandoffRequest | undefined =>
      ancestorId || closing.isSet ? undefined : { ...terms, wait: NEXT_WAIT };
    let inHand: v1.Delivery | undefined;
    for (;;) {
      const offer = inHand ?? (await this.#nextOffer(terms, closing));
      inHand = undefined;
      if (!isOffer(offer)) return;
      if (closing.isSet) return this.#decline(offer);
      const lease = new Lease(this.workplace, offer, next);
      try {
        const accepted = await this.#answer(lease);
        if (accepted) await this.#workOn(lease, accepted.payload);
      } finally {
        lease.ended.set();
      }
      inHand = lease.nextOffer;
    }
  }

  async #workOn(lease: Lease, payload: Payload): Promise<void> {
    void lease.watch();
    const isOver = new Switch(this.workplace.stop, lease.ended.signal);
    const lend = async (): Promise<void> => {
      await Promise.race([aborted(lease.hasDelegated.signal), aborted(isOver.signal)]);
      await this.#fillSlot(lease.delivery.handoff.id, isOver);
    };
    // Each run reads the payload anew, since the run before may have changed it.
    const work = async (job: Job): Promise<unknown> =>
      this.handler.work(
        job.refusal ? await this.handler.readPayload(payloadOf(lease.delivery), lease.origin) : payload,
        job,
      );
    const working = new Attempt(lease, work)
      .run()
      // What concerns more than this handoff shows at the next receive.
      .catch((error: unknown) => lease.log(`the work was abandoned: ${messageOf(error)}`))
      .finally(() => lease.ended.set());
    await Promise.all([
      working,
      lend().catch((error: unknown) => lease.log(`its slot cannot be lent: ${messageOf(error)}`)),
    ]);
  }

  /** Work is offered first and accepted after, so that a delivery which is lost costs no attempt. */
  async #nextOffer(terms: v1.ReceiveHandoffRequest, closing: Switch): Promise<v1.Delivery | undefined> {
    const { agent, log } = this.workplace;
    const caller = agent.with({ patienceMs: PATIENCE_MS, signal: closing.signal });
    while (!closing.isSet) {
      try {
        const { delivery } = await caller.waiting((wait) => caller.call(rpc.receiveHandoff, { ...terms, wait }));
        if (delivery) return delivery;
      } catch (error) {
        if (closing.isSet) break;
        // A token's renewal may be late.
        if (isTransient(error) || (hasReason(error, "UNAUTHENTICATED") && caller.hasTokenFile)) {
          log(`still trying: ${messageOf(error)}`);
          await pause(1000, closing.signal);
        } else if (terms.ancestorId) break;
        else throw error;
      }
    }
    return undefined;
  }

  /** Gives nothing if the offer was rejected, or has lapsed. */
  async #answer({ delivery: offer, ended, origin, secrets }: Lease): Promise<{ payload: Payload } | undefined> {
    let accepted: { payload: Payload } | undefined;
    let answer: Answer = { case: "accept", value: {} };
    try {
      accepted = { payload: await this.handler.readPayload(payloadOf(offer), origin) };
    } catch (error) {
      const message = secrets.redacted(messageOf(error), MESSAGE_BYTES);
      answer = { case: "reject", value: { reason: v1.RejectionReason.INVALID_PAYLOAD, message } };
    }
    // The lease runs from the acceptance, whose reply a busy event loop may read much later.
    if (accepted) this.heart.keep(offer.lease.token, offer.lease.period ? durationMs(offer.lease.period) : 3000, ended);
    try {
      const { lease, attempt } = await this.#acknowledge(offer, answer, PATIENCE_MS);
      if (!lease) return undefined;
      offer.handoff.attempt = attempt;
      offer.lease = { ...lease, token: offer.lease.token, userToken: offer.lease.userToken };
      return accepted;
    } catch (error) {
      if (isTransient(error) || hasReason(error, "LEASE_LOST", "NOT_FOUND")) return undefined;
      throw error;
    }
  }

  /** An offer that this does not reach lapses by itself. */
  async #decline(offer: Offer): Promise<void> {
    const value = { reason: v1.RejectionReason.BUSY, message: "the worker was stopped" };
    await this.#acknowledge(offer, { case: "reject", value }, 1000).catch(ignore);
  }

  #acknowledge(offer: Offer, answer: Answer, patienceMs: number): Promise<v1.AcknowledgeHandoffResponse> {
    const holder = this.workplace.agent.with({ token: offer.lease.token, patienceMs });
    return holder.call(rpc.acknowledgeHandoff, { acknowledgment: { answer } });
  }
}

function isOffer(delivery: v1.Delivery | undefined): delivery is Offer {
  return delivery?.handoff !== undefined && delivery.lease !== undefined;
}
