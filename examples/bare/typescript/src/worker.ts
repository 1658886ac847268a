// Stamps each order that it is handed.
import type { MessageInitShape } from "@bufbuild/protobuf";
import { parse, stringify } from "lossless-json";
import { baton, describe, errorInfo } from "./client.js";
import type { Delivery } from "./gen/baton/v1/delivery_pb.js";
import { type ResultPacketSchema, ResultStatus } from "./gen/baton/v1/result_pb.js";

function stamp(orderJson: string): MessageInitShape<typeof ResultPacketSchema> {
  try {
    // JSON.parse would round a 64-bit integer or a long decimal to a double.
    const order = parse(orderJson) as { stamps: string[] };
    order.stamps.push("typescript");
    return { output: { case: "outputJson", value: stringify(order) ?? "" } };
  } catch (error) {
    const failure = { code: "bad_order", message: String(error), retryable: false };
    return { status: ResultStatus.FAILED, failure };
  }
}

async function work({ lease, envelope, previousResult }: Delivery): Promise<void> {
  const leaseToken = lease?.token;
  const { stop } = await baton.reportProgress({ leaseToken, note: "stamping in typescript" });
  if (stop) return;
  const result = stamp(previousResult?.output.value ?? envelope?.payloadJson ?? "");
  const { refusal } = await baton.submitResult({
    leaseToken,
    submission: { case: "result", value: result },
  });
  if (refusal) console.error(`refused: ${refusal.repairText}`);
}

for (;;) {
  try {
    const { delivery } = await baton.receiveHandoff({ accept: true, wait: { seconds: 30n } });
    if (delivery) await work(delivery);
  } catch (error) {
    // A lost lease ends one piece of work, not the worker.
    if (errorInfo(error)?.reason === "LEASE_LOST") continue;
    console.error(describe(error));
    process.exit(1);
  }
}
