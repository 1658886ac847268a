import { createHash } from "node:crypto";
import { text } from "node:stream/consumers";
import { ROOT_CONTEXT, context, trace } from "@opentelemetry/api";
import * as baton from "baton-client";
import { Order } from "./order.js";

const KINDS = {
  invalid: baton.InvalidRequestError,
  denied: baton.DeniedError,
  not_found: baton.NotFoundError,
  conflict: baton.ConflictError,
  unavailable: baton.UnavailableError,
  needs_input: baton.NeedsInputError,
  failed: baton.FailedError,
  canceled: baton.CanceledError,
  partial: baton.PartialError,
  output: baton.OutputError,
};

function complain(error: unknown): void {
  if (!(error instanceof baton.BatonError)) throw error;
  for (const field of Object.keys(error.fields)) console.log("field", field);
  const kind = Object.entries(KINDS).find(([, Kind]) => error instanceof Kind)?.[0];
  console.log("error", kind, error.reason, error.message.replaceAll("\n", " "));
}

export async function send(mode: string, [agent = "", argument = "", concurrency]: string[]): Promise<void> {
  const order = Order.parse(baton.parseJson(await text(process.stdin)));
  const client = new baton.Client();
  if (mode === "flood") return flood(client, agent, order, Number(argument), Number(concurrency));
  await outcome(client, agent, order, mode, argument).then(
    (result) => console.log("result", baton.stringifyJson({ ...result, file: undefined })),
    complain,
  );
}

async function flood(
  client: baton.Client,
  agent: string,
  order: Order,
  count: number,
  concurrency: number,
): Promise<void> {
  const started = performance.now();
  let left = count;
  const keepSending = async (): Promise<void> => {
    while (left-- > 0) await client.send(agent, order, { returns: Order }).then(() => console.log("done"), complain);
  };
  await Promise.all(Array.from({ length: concurrency }, keepSending));
  console.log(`rate ${(count * 1000) / (performance.now() - started)}`);
}

async function outcome(
  client: baton.Client,
  agent: string,
  order: Order,
  mode: string,
  argument: string,
): Promise<Order> {
  if (mode === "send") {
    const [, traceId = "", spanId = "", flags = "0"] = process.env.TRACEPARENT?.split("-") ?? [];
    const parent = trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId, traceFlags: parseInt(flags, 16) });
    return context.with(parent, () => client.send(agent, order, { returns: Order }));
  }
  if (mode === "loose") return client.handoff((await client.start(agent, order)).id, Order).result();
  if (mode === "upload") order.file = await baton.BatonFile.fromPath(argument);
  const handoff = await client.start(agent, order, { returns: Order, key: mode === "follow" ? argument : undefined });
  console.log("sent", handoff.id);
  if (mode === "follow") for await (const { sequence } of handoff.events()) console.log(`event ${sequence}`);
  if (mode === "read") await readAndAnswer(handoff);
  if (mode === "cancel") await handoff.cancel();
  for (const file of mode === "upload" ? await handoff.files() : []) {
    const digest = createHash("sha256");
    for await (const piece of file.stream()) digest.update(piece);
    console.log("file", file.name, digest.digest("hex"));
  }
  return handoff.result();
}

async function readAndAnswer(handoff: baton.Handoff<Order>): Promise<void> {
  let streamed = "";
  for await (const piece of handoff.text()) streamed += piece.text;
  console.log("text", JSON.stringify(streamed));
  try {
    await handoff.result();
  } catch (error) {
    if (!(error instanceof baton.NeedsInputError)) throw error;
    console.log("question", error.question);
    await handoff.answer("Europe");
  }
}
