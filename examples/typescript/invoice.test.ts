import assert from "node:assert/strict";
import { test } from "node:test";
import { BatonFile, Decimal, Worker } from "baton-client";
import { TestServer } from "baton-client/testing";
import { decimal, file, int64 } from "baton-client/zod";
import { z } from "zod";

const Invoice = z.object({ id: int64, total: decimal, scan: file });

await test("an invoice comes back whole", async (t) => {
  const server = await TestServer.start();
  const stop = new AbortController();
  const clerk = new Worker({ payload: Invoice, client: await server.client("clerk") }, (invoice) => invoice);
  const running = clerk.run({ signal: stop.signal });
  t.after(() => {
    stop.abort();
    return running.finally(() => server.stop());
  });

  const total = new Decimal("0.1234567890123456789");
  const sent = { id: 2n ** 63n - 1n, total, scan: BatonFile.fromBytes("scan.txt", "paid") };
  const back = await (await server.client("buyer")).send("clerk", sent, { returns: Invoice });
  assert.deepEqual([back.id, back.total, await back.scan.text()], [sent.id, total, "paid"]);
});
