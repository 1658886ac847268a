// The conformance program for TypeScript. tests/conformance/README.md says what it does.
import { context } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { Worker } from "baton-client";
import { handle } from "./handler.js";
import { Order } from "./order.js";
import { send } from "./senders.js";

context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());

const [mode = "", ...rest] = process.argv.slice(2);
if (mode === "work") {
  const [concurrency = 1, lease = 30, grace = 5] = rest.map(Number);
  await new Worker({ payload: Order, concurrency, leaseMs: lease * 1000, graceMs: grace * 1000 }, handle).run();
} else {
  await send(mode, rest);
}
