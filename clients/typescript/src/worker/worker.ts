import { create } from "@bufbuild/protobuf";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { Client } from "../client.js";
import { invalid } from "../faults.js";
import { AgentService, ReceiveHandoffRequestSchema } from "../proto.js";
import { Switch, onAbort } from "../signals.js";
import { variable } from "../transport/settings.js";
import { read } from "../values/json.js";
import { type Schema, validate } from "../values/schema.js";
import { Heart } from "./heart.js";
import { type Handler, Intake } from "./intake.js";
import type { Job } from "./job.js";

const STOP_SIGNALS = ["SIGTERM", "SIGINT"] as const;

export interface WorkerOptions<Payload> {
  /** A payload that does not fit this is rejected. */
  payload?: Schema<Payload>;
  /** One from the environment unless set. */
  client?: Client;
  /** How many handoffs it works on at a time: 1 unless set. One that has delegated lends its slot. */
  concurrency?: number;
  /** How long after this process dies its work is offered again: the server's default unless set. */
  leaseMs?: number;
  /** How long a handler has to end after a cancel, a lost lease or a stop: 5,000 unless set. */
  graceMs?: number;
  /** Which of the agent's processes this is: `BATON_INSTANCE` unless set. */
  instance?: string;
  /** Which version of the agent this is: `BATON_BUILD` unless set. */
  build?: string;
  /** Takes each warning. They go to stderr unless this is set. */
  log?: (line: string) => void;
}

/** Makes a function a receiver. It renews leases, notices cancels and has results repaired. */
export class Worker<Payload = unknown> {
  readonly #options: WorkerOptions<Payload>;
  readonly #handler: Handler<Payload>;

  /** A string that the handler returns is read as a model's text. Whatever it throws fails only its attempt. */
  constructor(options: WorkerOptions<Payload>, handler: (payload: Payload, job: Job) => unknown) {
    const { concurrency = 1, graceMs = 0, leaseMs = 1000 } = options;
    if (!Number.isInteger(concurrency) || concurrency < 1)
      throw invalid("concurrency", "expected a whole number from 1");
    if (!Number.isFinite(leaseMs) || leaseMs < 1000) throw invalid("leaseMs", "expected 1,000 or more");
    if (!(graceMs >= 0)) throw invalid("graceMs", "expected 0 or more");
    this.#options = options;
    this.#handler = { readPayload: (json, origin) => validate(options.payload, read(json, origin)), work: handler };
  }

  /** Works until the signal aborts, or with none until SIGTERM or Ctrl-C. It then gives its work back. */
  async run({ signal }: { signal?: AbortSignal } = {}): Promise<void> {
    const { client = new Client(), concurrency = 1, leaseMs, graceMs = 5000, log = warn } = this.#options;
    const { instance = variable("BATON_INSTANCE"), build = variable("BATON_BUILD") } = this.#options;
    const leasePeriod = leaseMs === undefined ? undefined : durationFromMs(Math.ceil(leaseMs));
    const terms = create(ReceiveHandoffRequestSchema, { instance, build, leasePeriod });
    const stop = new Switch();
    const setStop = (): void => stop.set();
    const detach = onAbort(signal, setStop);
    // Each is heard once, so that a second Ctrl-C ends the process.
    if (!signal) for (const name of STOP_SIGNALS) process.once(name, setStop);
    const heart = new Heart(client.caller, log);
    try {
      // A first call that does not wait shows at once whether the server and the token are right.
      await client.call(AgentService.method.listAgents, { pageSize: 1 }, { signal: stop.signal });
      const workplace = { agent: client.caller, stop: stop.signal, graceMs, log };
      await new Intake(workplace, heart, this.#handler, terms).run(concurrency);
    } catch (error) {
      if (!stop.isSet || error !== stop.signal.reason) throw error;
    } finally {
      detach();
      for (const name of STOP_SIGNALS) process.off(name, setStop);
      await heart.stop();
      if (!this.#options.client) client.close();
    }
  }
}

function warn(line: string): void {
  console.warn(`baton: ${line}`);
}
