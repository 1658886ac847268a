// A real server, and a worker that the test plays through the HTTP door.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { createInterface } from "node:readline";

const binary = process.env.BATON_BIN;

export async function startServer(test) {
  const env = { BATON_DATA: mkdtempSync(join(tmpdir(), "baton-")) };
  const listen = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"];
  const server = spawn(binary, ["serve", ...listen, "--webhook-allow", "127.0.0.1"], { env });
  const exited = once(server, "exit");
  test.after(async () => {
    server.kill("SIGKILL");
    await exited;
    rmSync(env.BATON_DATA, { recursive: true });
  });
  const [, grpc, http] = await startLine(server.stderr);
  server.stderr.resume();
  const addAgent = (...rest) =>
    execFileSync(binary, ["agent", "add", "--addr", `http://${grpc}`, ...rest], { env, encoding: "utf8" }).trim();
  return { url: `http://${http}`, addAgent };
}

async function startLine(input) {
  for await (const line of createInterface({ input })) {
    const found = /serving address=(\S+) http=(\S+)/.exec(line);
    if (found) return found;
  }
  throw new Error("the server did not start");
}

async function post(url, token, body) {
  const response = await fetch(url, { method: "POST", headers: { authorization: `Bearer ${token}` }, body });
  assert.equal(response.status, 200, await response.clone().text());
  return response.json();
}

export async function takeWork(url, token) {
  const { handoff_id: id, lease, packet } = await post(`${url}/v1/receive?wait=20s`, token);
  const call = (route, body) => post(`${url}/v1/handoff/${id}/${route}`, lease.token, body);
  return {
    id,
    packet,
    report: (fields) => call("progress", JSON.stringify(fields)),
    finish: (text) => call("result", text),
    ask: (question) =>
      call("result", JSON.stringify({ packet_schema: "handoff-result/v1", status: "needs_input", result: { question } })),
  };
}
