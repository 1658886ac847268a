import { type HandoffEvent, HandoffService } from "../proto.js";
import type { Caller } from "./caller.js";

export const rpc = HandoffService.method;

/** A handoff's events up to the one that ends it, without gap, repeat or keepalives. */
export async function* eventsOf(
  caller: Caller,
  handoffId: string,
  afterSequence: number,
): AsyncGenerator<HandoffEvent> {
  for await (const { event } of caller.stream(rpc.streamProgress, () => ({ handoffId, afterSequence }))) {
    if (!event) continue;
    afterSequence = event.sequence;
    yield event;
  }
}
