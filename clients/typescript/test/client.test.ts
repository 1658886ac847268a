import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { inspect } from "node:util";
import { BatonFile, Client, InvalidRequestError, UnavailableError } from "../src/index.js";
import { AgentService } from "../src/proto.js";
import { TestServer } from "../src/testing.js";
import { endpointOf } from "../src/transport/settings.js";

const folder = mkdtempSync(join(tmpdir(), "baton-test-"));
after(() => rmSync(folder, { recursive: true }));

function selfSigned(name: string): { certificate: string; key: string } {
  const [certificate, key] = [join(folder, `${name}.pem`), join(folder, `${name}.key`)];
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost".split(" ");
  const files = ["-addext", "subjectAltName=DNS:localhost", "-out", certificate, "-keyout", key];
  execFileSync("openssl", [...request, ...files], { stdio: "pipe" });
  return { certificate, key };
}

void test("an address with no scheme is TLS unless it is loopback", () => {
  const addresses = ["localhost:1", "127.0.0.9:1", "[::1]:1", "http://baton.test", "baton.test:1", "127.baton.test:1"];
  const usesTls = addresses.map((address) => endpointOf({ address }).usesTls);
  assert.deepEqual(usesTls, [false, false, false, false, true, true]);
});

void test("no token shows in a client or in an error", () => {
  assert.doesNotMatch(inspect(new Client({ token: "bt_hidden" }), { depth: null }), /hidden/);
  for (const options of [{ token: "bt_hidden\nmore" }, { address: "https://me:hidden@localhost:1" }]) {
    assert.throws(
      () => new Client(options),
      (error) => error instanceof InvalidRequestError && !inspect(error).includes("hidden"),
    );
  }
});

void test("a renewed authority is taken up", async (t) => {
  const [{ certificate, key }, caCert] = [selfSigned("server"), selfSigned("stale").certificate];
  const server = await TestServer.start({ flags: ["--tls-cert", certificate, "--tls-key", key], caCert: certificate });
  t.after(() => server.stop());
  const client = new Client({ address: server.address, token: await server.token("caller"), caCert });
  t.after(() => client.close());
  await assert.rejects(client.call(AgentService.method.listAgents, {}), UnavailableError);
  copyFileSync(certificate, caCert);
  // Files are read at most once a second, and a call to a server that has never answered gives up soon.
  const list = (): Promise<{ agents: unknown[] }> => client.call(AgentService.method.listAgents, {});
  assert.equal((await list().catch(list)).agents.length, 1);
});

void test("a client that is made during a renewal waits for the key", async (t) => {
  const [{ certificate, key }] = [selfSigned("new"), selfSigned("old")];
  const server = await TestServer.start({ flags: ["--tls-cert", certificate, "--tls-key", key], caCert: certificate });
  t.after(() => server.stop());
  // The pipe opens when the client reads it, so the new key lands just after that.
  const renewal = "mkfifo used.key; cp new.key next.key; { mv next.key used.key; cat old.key; } > used.key &";
  execFileSync("sh", ["-c", renewal], { cwd: folder, stdio: "ignore" });
  const files = { caCert: certificate, clientCert: certificate, clientKey: join(folder, "used.key") };
  const client = new Client({ address: server.address, token: await server.token("caller"), ...files });
  t.after(() => client.close());
  assert.equal((await client.call(AgentService.method.listAgents, {})).agents.length, 1);
});

void test("an upload that is refused, or whose file has gone, ends with the cause", async (t) => {
  const server = await TestServer.start({ flags: ["--max-file-bytes", "1000000"] });
  t.after(() => server.stop());
  const client = await server.client("caller");
  const large = BatonFile.fromBytes("large", new Uint8Array(20 << 20));
  await assert.rejects(client.start("caller", { large }), { reason: "LIMIT_EXCEEDED" });
  const path = join(folder, "gone.txt");
  writeFileSync(path, "here");
  const gone = await BatonFile.fromPath(path);
  rmSync(path);
  await assert.rejects(client.start("caller", {}, { files: [gone] }), { code: "ENOENT" });
});
