import { type ChildProcess, spawn } from "node:child_process";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { Client } from "./client.js";
import { messageOf } from "./faults.js";
import { AdminService } from "./proto.js";
import { type ClientOptions, variable } from "./transport/settings.js";

const START_MS = 60_000;
/** The user's own variables are for another server. */
const UNSET: ClientOptions = { agent: "", namespace: "", caCert: "", clientCert: "", clientKey: "" };

export interface TestServerOptions {
  /** `BATON_BIN`, or `baton` on the `PATH`. */
  binary?: string;
  /** More arguments for `baton serve`. */
  flags?: string[];
  /** For its clients, if the flags turn TLS on. */
  caCert?: string;
}

/** A private `baton serve` on free ports, with its data in a temporary folder. */
export class TestServer {
  /** A client with the operator's token. */
  readonly admin: Client;
  readonly #tokens = new Map<string, Promise<string>>();
  readonly #clients: Client[] = [];

  private constructor(
    readonly address: string,
    adminToken: string,
    private readonly caCert: string,
    private readonly end: () => Promise<void>,
  ) {
    this.admin = this.#connect(adminToken);
  }

  static async start(options: TestServerOptions = {}): Promise<TestServer> {
    const { binary = variable("BATON_BIN") ?? "baton", flags = [], caCert = "" } = options;
    const data = await mkdtemp(join(tmpdir(), "baton-"));
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("BATON_")));
    const args = ["serve", "--data", data, "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0", ...flags];
    const server = spawn(binary, args, { env, stdio: ["ignore", "ignore", "pipe"] });
    const closed = new Promise((resolve) => server.once("close", resolve));
    const kill = (): void => void server.kill("SIGKILL");
    process.once("exit", kill);
    const end = async (): Promise<void> => {
      process.off("exit", kill);
      kill();
      await closed;
      await rm(data, { recursive: true, force: true });
    };
    try {
      const listening = await addressOf(server, server.stderr);
      const address = caCert ? `https://${listening.replace("127.0.0.1", "localhost")}` : `http://${listening}`;
      return new TestServer(address, await readFile(join(data, "admin.token"), "utf8"), caCert, end);
    } catch (error) {
      await end();
      throw new Error(`${binary} did not start: ${messageOf(error)}`, { cause: error });
    }
  }

  /** The token of an agent, which is registered when it is first named. */
  token(agent: string): Promise<string> {
    const token =
      this.#tokens.get(agent) ??
      this.admin.call(AdminService.method.createAgent, { agent: { name: agent } }).then(({ secret }) => secret);
    this.#tokens.set(agent, token);
    return token;
  }

  /** A client that calls as an agent, which is registered when it is first named. */
  async client(agent: string): Promise<Client> {
    return this.#connect(await this.token(agent));
  }

  /** Closes its clients, ends the server and removes its data. Stop any workers first. */
  async stop(): Promise<void> {
    for (const client of this.#clients) client.close();
    await this.end();
  }

  #connect(token: string): Client {
    const client = new Client({ ...UNSET, address: this.address, token, caCert: this.caCert });
    this.#clients.push(client);
    return client;
  }
}

/** The log is read for as long as the server lives, so that it never blocks on a full pipe. */
function addressOf(server: ChildProcess, log: Readable): Promise<string> {
  return new Promise((resolve, reject) => {
    const lastLines: string[] = [];
    setTimeout(() => reject(new Error("it gave no address in time")), START_MS).unref();
    server.once("error", reject).once("close", () => reject(new Error(lastLines.join("\n"))));
    createInterface(log).on("line", (line) => {
      if (lastLines.push(line) > 10) lastLines.shift();
      const address = /serving address=(\S+)/.exec(line)?.[1];
      if (address) resolve(address);
    });
  });
}
