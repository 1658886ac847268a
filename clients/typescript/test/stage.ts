import type { TestContext } from "node:test";
import { type Client, type Job, Worker, type WorkerOptions } from "../src/index.js";
import type { TestServer } from "../src/testing.js";

export const ONE_ATTEMPT = { delivery: { retry: { maxAttempts: 1 } } };

/** Runs a worker until the test ends. */
export function serve<Payload>(
  t: TestContext,
  options: WorkerOptions<Payload> & { client: Client },
  handler: (payload: Payload, job: Job) => unknown,
): void {
  const stop = new AbortController();
  const running = new Worker({ log: (line) => t.diagnostic(line), ...options }, handler).run({ signal: stop.signal });
  t.after(() => {
    stop.abort();
    return running;
  });
}

export async function serveAs(
  t: TestContext,
  server: TestServer,
  agent: string,
  handler: (payload: unknown, job: Job) => unknown,
): Promise<void> {
  serve(t, { client: await server.client(agent) }, handler);
}
