// A real server, with agents that the test plays through the command line and the HTTP door.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

const binary = process.env.BATON_BIN;

// Starts a command that stays up, with a folder of its own.
export function start(test, ...words) {
  const folder = mkdtempSync(join(tmpdir(), "baton-"));
  const child = spawn(binary, words, { env: { BATON_DATA: folder, TMPDIR: folder } });
  const exited = once(child, "exit");
  const stop = (signal) => {
    child.kill(signal);
    return exited;
  };
  test.after(async () => {
    await stop("SIGKILL");
    rmSync(folder, { recursive: true });
  });
  return { child, folder, stop };
}

export async function findLine(input, pattern) {
  for await (const line of createInterface({ input })) {
    const found = pattern.exec(line);
    if (found) return found;
  }
  throw new Error(`the output ended without ${pattern}`);
}

// Serves HTTP on a free port until the test ends, and gives its origin.
export async function listen(test, handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  test.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

async function serve(test, grpcAddress, httpAddress, flags) {
  const { child, folder, stop } = start(test, "serve", "--listen", grpcAddress, "--http-listen", httpAddress, ...flags);
  const [, grpc, http] = await findLine(child.stderr, /serving address=(\S+) http=(\S+)/);
  child.stderr.resume();
  return { folder, stop, grpc, http };
}

export const GUARDED = { task: { permitted_tools: ["refund"] }, policy: { approval_required: ["refund"] } };

// Has the analyst ask to refund an amount, and gives its work.
export async function askToRefund({ send, take }, amount) {
  await send(`Refund ${amount}`, GUARDED);
  const work = await take();
  assert.equal(await work.authorize("refund", JSON.stringify({ amount })), "pending_approval");
  return work;
}

// Two replicas on one database. Gives the first as `startServer` does, and the origins of both.
export async function startReplicas(test, database) {
  const folder = mkdtempSync(join(tmpdir(), "baton-"));
  test.after(() => rmSync(folder, { recursive: true }));
  const keyring = join(folder, "keyring.json");
  await promisify(execFile)(binary, ["keyring", "new", keyring]);
  const flags = ["--database", database, "--keyring", keyring];
  const first = await startServer(test, ...flags);
  const second = await serve(test, "127.0.0.1:0", "127.0.0.1:0", flags);
  return { ...first, origins: [first.url, `http://${second.http}`] };
}

export async function startServer(test, ...flags) {
  const { folder, stop, grpc, http } = await serve(test, "127.0.0.1:0", "127.0.0.1:0", flags);
  const url = `http://${http}`;
  const env = { BATON_DATA: folder, BATON_ADDR: `http://${grpc}` };
  const baton = async (...words) => (await promisify(execFile)(binary, words, { env })).stdout.trim();
  const post = async (route, token, body) => {
    const response = await fetch(url + route, { method: "POST", headers: { authorization: `Bearer ${token}` }, body });
    const text = await response.text();
    assert.ok(response.ok, text);
    return JSON.parse(text);
  };
  const sender = await baton("agent", "add", "supervisor");
  const receiver = await baton("agent", "add", "analyst");

  async function send(goal, { task, ...more } = {}, token = sender) {
    const envelope = { packet_schema: "handoff/v1", route: { agent: "analyst" }, task: { goal, ...task }, ...more };
    return (await post("/v1/handoff", token, JSON.stringify(envelope))).handoff_id;
  }

  async function take(token = receiver) {
    const { handoff_id: id, lease, packet } = await post("/v1/receive?wait=20s&lease=60s", token);
    const call = (route, body) => post(`/v1/handoff/${id}/${route}`, lease.token, body);
    const give = (fields) => call("result", JSON.stringify({ packet_schema: "handoff-result/v1", ...fields }));
    return {
      id,
      packet,
      report: (fields) => call("progress", JSON.stringify(fields)),
      delegate: (goal, more) => send(goal, more, lease.token),
      upload: (name, bytes) => post(`/v1/files?${new URLSearchParams({ name })}`, lease.token, bytes),
      give,
      finish: (text) => call("result", text),
      ask: (question) => give({ status: "needs_input", result: { question } }),
      fail: (message) =>
        call("result", JSON.stringify({ type: "handoff_error", error_code: "FAILED", error_message: message, rollback_required: true })),
      // The command's status is not 0 unless the call is allowed.
      authorize: (tool, json) =>
        baton("authorize", "--token", lease.token, "--call-id", tool, tool, json).catch((error) => error.stdout.trim()),
    };
  }

  const status = async (id) => JSON.parse(await baton("status", id, "--json")).handoff;
  const adminToken = readFileSync(join(folder, "admin.token"), "utf8").trim();
  const connection = ["--addr", env.BATON_ADDR, "--data", folder];
  // After `stop`: the same data on the same ports.
  const startAgain = () => serve(test, grpc, http, ["--data", folder, ...flags]);
  return { url, connection, folder, adminToken, baton, send, take, status, stop, startAgain };
}
