import { existsSync, writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { context, trace } from "@opentelemetry/api";
import { BatonFile, DeniedError, type Job, MayHaveRunError, TaskError } from "baton-client";
import { z } from "zod";
import { Order } from "./order.js";

async function hold(order: Order, { signal }: Job): Promise<void> {
  console.log("holding");
  try {
    while (!existsSync(order.text)) await setTimeout(100, undefined, { signal });
  } catch (error) {
    console.log("stopped");
    throw error;
  }
}

export async function handle(order: Order, job: Job): Promise<Order> {
  const result = { ...order, ...(await changesTo(order, job)) };
  return { ...result, stamps: [...result.stamps, "typescript"] };
}

async function changesTo(order: Order, job: Job): Promise<Partial<Order>> {
  const plain = { ...order, case: "stamp", to: [] };
  const [first = "", ...rest] = order.to;
  switch (order.case) {
    case "hold":
      await hold(order, job);
      return { text: String(job.attempt) };
    case "repair":
      return { text: job.refusal ? "repaired" : "wrong" };
    case "report": {
      await job.progress("half", 0.5);
      for (const piece of "abc") job.stream(piece);
      const usage = { model: "tiny", key: "reply-1", inputTokens: 10, outputTokens: 5, costMicros: 7 };
      await job.addUsage(usage);
      await job.addUsage(usage);
      return { text: trace.getSpanContext(context.active())?.traceId ?? "" };
    }
    case "resume": {
      const found = (await job.restore(z.number())) ?? 0;
      if (!found) {
        await job.checkpoint(1);
        await hold(order, job);
      }
      return { text: String(found) };
    }
    case "delegate":
      return job.send(first, rest.length > 0 ? { ...order, to: rest } : plain, { returns: Order });
    case "gather": {
      const child = await job.start(first, plain, { returns: Order });
      await job.waitForChildren();
      return child.result();
    }
    case "pipeline": {
      const draft = await job.once("draft", z.string(), () => {
        console.log("drafting");
        return process.env.BATON_BUILD ?? "";
      });
      await job.send(first, plain, { returns: Order });
      await job.send(first, plain, { returns: Order });
      const answer = job.ask("Which region?");
      await hold(order, job);
      return { text: `${draft}/${answer}` };
    }
    case "charge":
      try {
        return { text: await job.atMostOnce("charge", z.string(), () => hold(order, job).then(() => "charged")) };
      } catch (error) {
        if (error instanceof MayHaveRunError) return { text: "may have run" };
        throw error;
      }
    case "tool":
    case "tool_later":
      try {
        await job.authorize("pay", { amount: order.amount }, { hold: order.case === "tool" });
        return { text: "allowed" };
      } catch (error) {
        if (error instanceof DeniedError) return { text: error.reason };
        throw error;
      }
    case "limited":
      if (existsSync(order.text)) return {};
      writeFileSync(order.text, "");
      throw new TaskError("429", { retryAfterMs: 200 });
    case "file": {
      const file = BatonFile.fromBytes("upper.txt", (await order.file?.text())?.toUpperCase() ?? "");
      job.attach(BatonFile.fromBytes("note.txt", "noted"));
      return { file, text: String(job.files.length) };
    }
    case "leak": {
      const text = job.delivery.lease?.token ?? "";
      await job.progress(text);
      return { text };
    }
    case "refuse":
      throw new TaskError("none left", { code: "out_of_stock", retryable: false });
    case "throw":
      throw new Error("boom");
    case "panic":
      // It is no error, and cannot even be made a string.
      throw Object.assign(Object.create(null), { says: "boom" });
    default:
      return {};
  }
}
