// Sends the order on stdin through the agents that the arguments name, and prints the result.
import { randomUUID } from "node:crypto";
import { text } from "node:stream/consumers";
import { baton, describe } from "./client.js";
import { EventReasonSchema, HandoffState, HandoffStateSchema } from "./gen/baton/v1/handoff_pb.js";

async function send(orderJson: string, agents: string[]): Promise<void> {
  const sent = await baton.sendHandoff({
    idempotencyKey: randomUUID(),
    envelope: {
      task: { goal: "Every agent has stamped the order" },
      payloadJson: orderJson,
      delivery: { steps: agents.map((agent) => ({ routes: [{ agent }] })) },
    },
  });
  const handoffId = sent.handoff?.id;

  for await (const { event } of baton.streamProgress({ handoffId })) {
    if (!event) continue; // A keepalive.
    // A newer server may give a reason that this code has no name for.
    const reason = EventReasonSchema.value[event.reason]?.name ?? event.reason;
    console.log(`${event.sequence} ${reason} ${event.content?.note ?? ""}`);
  }

  const { handoff } = await baton.getStatus({ handoffId });
  if (handoff?.state !== HandoffState.COMPLETED) {
    throw new Error(`the handoff ended as ${HandoffStateSchema.value[handoff?.state ?? 0].name}`);
  }
  console.log(handoff.result?.output.value);
}

try {
  await send(await text(process.stdin), process.argv.slice(2));
} catch (error) {
  console.error(describe(error));
  process.exitCode = 1;
}
