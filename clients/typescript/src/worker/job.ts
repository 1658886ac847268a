import { Client } from "../client.js";
import { ConflictError } from "../errors.js";
import { type Delivery, type Refusal, WaitFor } from "../proto.js";
import type { Handoff } from "../sending/handoff.js";
import { type SendOptions, type Sender, begin } from "../sending/send.js";
import { Switch } from "../signals.js";
import { rpc } from "../transport/events.js";
import type { BatonFile } from "../values/file.js";
import { read, write } from "../values/json.js";
import { filesIn, jsonPart, partsOf, textOf } from "../values/parts.js";
import { type Schema, validate } from "../values/schema.js";
import { type Lease, payloadOf } from "./lease.js";
import { once } from "./once.js";
import type { Run } from "./run.js";
import { type AuthorizeOptions, authorize } from "./tools.js";

const NOTE_BYTES = 16 << 10;

export interface UsageReport {
  model?: string;
  inputTokens?: number | bigint;
  outputTokens?: number | bigint;
  toolCalls?: number;
  costMicros?: number | bigint;
  /** What was paid for, such as a provider's id of its reply. It then counts once. */
  key?: string;
}

/**
 * One run of a handler. A handler runs again from its start after a crash, a question, a wait or a repair.
 * Its finished children, answers and saved results are then handed back to it.
 */
export class Job {
  /** The handoff's id. */
  readonly id: string;
  /** What is true once the task is done. */
  readonly goal: string;
  /** From 1. */
  readonly attempt: number;
  /** Why the last run's result did not fit, if this run is to repair that. */
  readonly refusal: Refusal | undefined;
  /** Aborts when this run is to end: at a cancel, a lost lease, a wait or the worker's stop. */
  readonly signal: AbortSignal;
  readonly #run: Run;
  readonly #lease: Lease;

  /** @internal */
  constructor(run: Run) {
    const { handoff, envelope } = run.lease.delivery;
    this.id = handoff.id;
    this.goal = envelope?.task?.goal ?? "";
    this.attempt = handoff.attempt;
    this.refusal = run.refusal;
    this.signal = run.stop.signal;
    this.#run = run;
    this.#lease = run.lease;
  }

  /** All that was delivered, with the lease's secret tokens. */
  get delivery(): Delivery {
    return this.#lease.delivery;
  }

  /** Makes any other call under the lease. It shares the worker's connection, so do not close it. */
  get client(): Client {
    return new Client(this.#lease.holder);
  }

  /** Those in its artifacts, its payload, the last step's result and the answers. */
  get files(): BatonFile[] {
    const { delivery, origin } = this.#lease;
    const artifacts = (delivery.transfer?.state ?? delivery.envelope?.state)?.artifacts ?? [];
    const parts = [
      ...artifacts.flatMap((artifact) => artifact.parts),
      jsonPart(payloadOf(delivery)),
      ...partsOf(delivery.previousResult),
      ...delivery.handoff.dialogue.flatMap((turn) => (turn.isAnswer ? turn.parts : [])),
    ];
    return filesIn(parts, origin);
  }

  /** Adds a file to the result of this run, beside its output. */
  attach(file: BatonFile): void {
    this.#run.attached.push(file);
  }

  /** Tells the sender how far the work is. The fraction is from 0 to 1. */
  async progress(note: string, fraction?: number): Promise<void> {
    await this.#run.notes.report({ note: this.#lease.secrets.redacted(note, NOTE_BYTES), fraction });
    this.#run.unlessStopped();
  }

  /** Adds to the text that the sender reads as it is written. It never waits. */
  stream(text: string): void {
    this.#run.notes.write(text);
  }

  /** Adds to what the run has consumed. */
  async addUsage({ model, key, toolCalls, ...counts }: UsageReport): Promise<void> {
    const usage = {
      inputTokens: BigInt(counts.inputTokens ?? 0),
      outputTokens: BigInt(counts.outputTokens ?? 0),
      costMicros: BigInt(counts.costMicros ?? 0),
      toolCalls,
    };
    await this.#lease.record(this.#lease.holder.call(rpc.addUsage, { model, key, usage }));
  }

  /** Saves where a later run can resume. */
  async checkpoint(value: unknown): Promise<void> {
    const run = this.#run;
    const json = await run.stored(write(value));
    await this.#lease.report({ checkpointJson: json });
    run.checkpoint = { json, number: run.checkpoint.number + 1 };
    run.hasSavedCheckpoint = true;
    run.unlessStopped();
  }

  /** The last checkpoint. Once a run has resumed from one, equal sends and questions need keys of their own. */
  async restore<T>(schema: Schema<T>): Promise<T | undefined> {
    const { checkpoint, hasSavedCheckpoint, keys } = this.#run;
    if (!checkpoint.json) return undefined;
    if (!hasSavedCheckpoint) keys.resumedAt = checkpoint.number;
    return validate(schema, read(checkpoint.json, this.#lease.origin));
  }

  /** Gives the result that is saved under the name. With none, it runs `work` and saves that. */
  once<T>(name: string, schema: Schema<T>, work: () => NoInfer<T> | Promise<NoInfer<T>>): Promise<T> {
    return once(this.#run, { name, atMostOnce: false }, schema, work);
  }

  /** The same for a side effect. If an earlier run began it and saved nothing, it throws `MayHaveRunError`. */
  atMostOnce<T>(name: string, schema: Schema<T>, work: () => NoInfer<T> | Promise<NoInfer<T>>): Promise<T> {
    return once(this.#run, { name, atMostOnce: true }, schema, work);
  }

  /** Sends a child, and waits for its result. With no key, it gets one from its content. */
  async send<T = unknown>(agent: string, payload: unknown, options: SendOptions<T> = {}): Promise<T> {
    const child = await this.#lease.record(begin(this.#sender(options), agent, payload, options, { waits: true }));
    return this.#lease.record(child.result());
  }

  /** Sends a child, and returns once it is on disk. */
  start<T = unknown>(agent: string, payload: unknown, options: SendOptions<T> = {}): Promise<Handoff<T>> {
    return this.#lease.record(begin(this.#sender(options), agent, payload, options, { waits: false }));
  }

  /** Returns if every child has ended. Otherwise this run ends, and holds no slot until they have. */
  async waitForChildren(): Promise<void> {
    const { handoff } = await this.#lease.record(this.#lease.holder.call(rpc.getStatus, { handoffId: this.id }));
    if (handoff?.liveChildren) this.#run.endWith({ waitFor: WaitFor.CHILDREN });
  }

  /** Gives the sender's answer. With none yet, this run ends, and a later one must ask in the same words. */
  ask(question: string, options: { key?: string } = {}): string {
    const { keys } = this.#run;
    const key = options.key || keys.next("ask", question);
    const { dialogue, stage } = this.#lease.delivery.handoff;
    for (const asked of dialogue.filter((turn) => !turn.isAnswer && turn.stage === stage && turn.key === key)) {
      const answer = dialogue.find((turn) => turn.isAnswer && turn.questionNumber === asked.questionNumber);
      if (!answer) continue;
      if (textOf(asked) !== this.#lease.secrets.redacted(question)) {
        throw keyConflict("the key was used for a question in other words");
      }
      if (!options.key && asked.checkpointCount < keys.resumedAt) {
        throw keyConflict("an equal question was answered before the checkpoint: give each a key");
      }
      return textOf(answer);
    }
    return this.#run.endWith({ question, key });
  }

  /** Returns if the tool may be called, and otherwise throws `DeniedError`. It waits for any approval. */
  authorize(tool: string, args: unknown, options: AuthorizeOptions = {}): Promise<void> {
    return authorize(this.#run, tool, args, options);
  }

  #sender({ signal }: SendOptions<unknown>): Sender {
    const { keys } = this.#run;
    return {
      caller: this.#lease.holder.with({ signal: signal ? new Switch(this.signal, signal).signal : this.signal }),
      adopt: (request, envelope) => {
        this.#lease.hasDelegated.set();
        if (request.idempotencyKey) return;
        request.idempotencyKey = keys.forSend(envelope);
        request.resumedAtCheckpoint = keys.resumedAt;
      },
    };
  }
}

function keyConflict(message: string): ConflictError {
  return new ConflictError("IDEMPOTENCY_KEY_REUSED", message);
}
