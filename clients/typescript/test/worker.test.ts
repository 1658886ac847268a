import assert from "node:assert/strict";
import { after, test } from "node:test";
import { inspect } from "node:util";
import { FailedError, MayHaveRunError, NeedsInputError, TaskError } from "../src/index.js";
import { TestServer } from "../src/testing.js";
import { z } from "zod";
import { ONE_ATTEMPT, serve, serveAs } from "./stage.js";

// A short limit also has every wait find the server's maximum.
const server = await TestServer.start({ flags: ["--max-wait", "5s"] });
const boss = await server.client("boss");
after(() => server.stop());

void test("a child's question is passed up, and its answer down", async (t) => {
  await serveAs(t, server, "asker", (_, job) => job.ask("Which region?"));
  await serveAs(t, server, "middle", (_, job) => job.send("asker", {}, { returns: z.string() }));
  const handoff = await boss.start("middle", {}, { returns: z.string() });
  await assert.rejects(handoff.result(), (error) => error instanceof NeedsInputError && /region/.test(error.question));
  await handoff.answer("Europe");
  assert.equal(await handoff.result(), "Europe");
});

for (const [agent, failure, expected] of [
  ["withdraws", new TaskError("the bank was closed", { retryable: true }), "charged"],
  ["doubts", new Error("the line went dead"), "may have run"],
] as const) {
  void test(`a side effect that fails with "${failure.message}" ends as "${expected}"`, async (t) => {
    await serveAs(t, server, agent, (_, job) =>
      job
        .atMostOnce("charge", z.string(), () => (job.attempt === 1 ? Promise.reject(failure) : "charged"))
        .catch((error: unknown) => {
          if (error instanceof MayHaveRunError) return "may have run";
          throw error;
        }),
    );
    const envelope = { delivery: { retry: { maxAttempts: 2, initialBackoff: { nanos: 1_000_000 } } } };
    assert.equal(await boss.send(agent, {}, { envelope }), expected);
  });
}

void test("a result that is not finite fails, and names the field", async (t) => {
  await serveAs(t, server, "divider", () => ({ shares: [1, 0 / 0] }));
  await assert.rejects(
    boss.send("divider", {}),
    (error) => error instanceof FailedError && /shares\.1/.test(error.message),
  );
});

void test("a handler that blocks the event loop keeps its lease", async (t) => {
  serve(t, { client: await server.client("blocker"), leaseMs: 3000 }, (_, job) => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 4500);
    return job.attempt;
  });
  assert.equal(await boss.send("blocker", {}, { envelope: ONE_ATTEMPT }), 1);
});

void test("a handler that blocks the event loop loses no lease that is being accepted", async (t) => {
  const client = await server.client("crowded");
  const handoffs = await Promise.all(
    Array.from({ length: 8 }, () => boss.start("crowded", {}, { envelope: ONE_ATTEMPT })),
  );
  let runs = 0;
  serve(t, { client, concurrency: handoffs.length, leaseMs: 3000 }, (_, job) => {
    // The first handler starts while the other slots wait for the replies to their acceptances.
    if (runs++ === 0) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5500);
    return job.attempt;
  });
  for (const handoff of handoffs) assert.equal(await handoff.result(), 1);
});

void test("a handler that ignores a cancel loses its slot after the grace", async (t) => {
  serve(t, { client: await server.client("deaf"), graceMs: 10 }, async (hangs, job) => {
    await job.progress("begun");
    return hangs ? new Promise(() => undefined) : "free";
  });
  const hanging = await boss.start("deaf", true);
  for await (const { content } of hanging.events()) if (content?.note) break;
  await hanging.cancel();
  assert.equal(await boss.send("deaf", false), "free");
});

void test("a secret or a character that is streamed in two pieces is not split", async (t) => {
  let heard = (): void => undefined;
  await serveAs(t, server, "talker", async (_, job) => {
    const token = job.delivery.lease?.token ?? "";
    assert.ok(!inspect([job, job.client], { depth: null }).includes(token));
    for (const piece of [`a ${token.slice(0, 9)}`, `${token.slice(9)} \ud83e`]) {
      job.stream(piece);
      await new Promise<void>((resolve) => (heard = resolve));
    }
    job.stream("\uddfe");
  });
  const pieces: string[] = [];
  for await (const { text } of (await boss.start("talker", {}, { envelope: ONE_ATTEMPT })).text()) {
    pieces.push(text);
    heard();
  }
  assert.deepEqual(pieces, ["a ", "[secret] ", "🧾"]);
});

void test("an aborted wait ends with its reason, and leaves the handoff", async () => {
  await server.token("absent");
  const [handoff, stop] = [await boss.start("absent", {}), new AbortController()];
  const waiting = handoff.result({ signal: stop.signal });
  stop.abort(new Error("enough"));
  await assert.rejects(waiting, /enough/);
  assert.equal((await handoff.status()).isFinal, false);
});
