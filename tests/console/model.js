// A small real model, behind a relay that can keep the end of its answer back.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { request } from "node:http";
import { createInterface } from "node:readline";

import { findLine, listen } from "./server.js";

// The model's tokens pass at once. The event that ends its answer waits for `letEnd`, so that the
// handoff is still working however slow the browser is.
export async function startModel(test) {
  // Threads that wait for each other are very slow on a busy machine.
  const flags = ["--port", "0", "--threads", "1", "--parallel", "1", "--ctx-size", "4096"];
  const child = spawn(process.env.MODEL_SERVER, ["135M", ...flags], { stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(child, "exit");
  test.after(() => {
    child.kill("SIGKILL");
    return exited;
  });
  const [, model] = await findLine(child.stderr, /listening on (http:\/\/127\.0\.0\.1:\d+)/);
  child.stderr.resume();

  let letEnd;
  const mayEnd = new Promise((resolve) => (letEnd = resolve));
  const relay = await listen(test, async (asked, reply) => {
    const [answer] = await once(asked.pipe(request(model + asked.url, { method: asked.method, headers: asked.headers })), "response");
    reply.writeHead(answer.statusCode, { "content-type": answer.headers["content-type"] });
    for await (const line of createInterface({ input: answer })) {
      if (line.includes('"finish_reason":"')) await mayEnd;
      reply.write(`${line}\n`);
    }
    reply.end();
  });
  return { flags: ["--model", "SmolLM2-135M-Instruct", "--model-url", `${relay}/v1`], letEnd };
}
