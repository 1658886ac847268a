// Runs the example that is built in the current folder against a private server.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { promisify } from "node:util";
import { TestServer } from "../src/testing.js";

const server = await TestServer.start();
const variablesOf = async (agent: string): Promise<NodeJS.ProcessEnv> => ({
  BATON_ADDR: server.address,
  BATON_TOKEN: await server.token(agent),
});
const worker = spawn(process.execPath, ["build/worker.js"], { env: await variablesOf("analyst"), stdio: "inherit" });
const exited = once(worker, "exit");
try {
  const env = await variablesOf("supervisor");
  assert.equal((await promisify(execFile)(process.execPath, ["build/sender.js"], { env })).stdout, "2\n");
} finally {
  worker.kill();
  await exited;
  await server.stop();
}
assert.equal(worker.exitCode, 0);
