import { create } from "@bufbuild/protobuf";
import { type Duration, durationFromMs } from "@bufbuild/protobuf/wkt";
import { context } from "@opentelemetry/api";
import { NeedsInputError, StoppedError, TaskError } from "../errors.js";
import { hasReason, messageOf } from "../faults.js";
import * as v1 from "../proto.js";
import { Switch, aborted, pause } from "../signals.js";
import { contextOf } from "../tracing.js";
import type { BatonFile } from "../values/file.js";
import { write } from "../values/json.js";
import { Job } from "./job.js";
import { scopes } from "./keys.js";
import type { Lease } from "./lease.js";
import { Notes } from "./notes.js";
import { type Ending, Run } from "./run.js";

export const MESSAGE_BYTES = 4000;
/** Work that came straight back would fill its history, and the server takes no more than a century. */
const SHORTEST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 100 * 365 * 86_400_000;
/** Another attempt would meet these again. */
const LASTING = ["IDEMPOTENCY_KEY_REUSED", "RESULT_DOES_NOT_FIT", "MAY_HAVE_RUN", "APPROVAL_USED"];
/** The same request would be refused again. */
const REFUSED = ["LIMIT_EXCEEDED", "INVALID_REQUEST"];

type Outcome = { output: unknown } | { error: unknown } | "overdue";
type Submission = v1.SubmitResultRequest["submission"];

/** Runs the handler under one lease, and hands in what it gave or gives the work back. */
export class Attempt {
  readonly #isAtMostOnce: boolean;

  constructor(
    private readonly lease: Lease,
    private readonly handler: (job: Job) => unknown,
  ) {
    this.#isAtMostOnce = lease.delivery.envelope?.delivery?.retry?.atMostOnce ?? false;
  }

  async run(): Promise<void> {
    const { lease } = this;
    const notes = new Notes(lease);
    let checkpoint = { json: lease.delivery.handoff.checkpointJson, number: lease.delivery.handoff.checkpointCount };
    let refusal: v1.Refusal | undefined;
    while (!lease.workplace.stop.aborted) {
      const run = new Run(lease, notes, checkpoint, refusal);
      const outcome = await this.#outcomeOf(run);
      await lease.untilOverdue(() => notes.send({ isWhole: true }));
      if (lease.ended.isSet) return;
      refusal = await this.#handIn(run, outcome);
      if (!refusal) return;
      if (this.#isAtMostOnce) return this.#fail(new TaskError(refusal.repairText, { code: "result_refused" }));
      checkpoint = run.checkpoint;
    }
    await this.#release({});
  }

  async #outcomeOf(run: Run): Promise<Outcome> {
    const { delivery, workplace } = this.lease;
    const done = new Switch();
    const work = async (): Promise<Outcome> => {
      try {
        return { output: await this.handler(new Job(run)) };
      } catch (error) {
        return { error };
      }
    };
    const overdue = async (): Promise<Outcome> => {
      // A question or a wait starts no grace, since a `once` beside it has been paid for.
      const over = new Switch(workplace.stop, this.lease.ended.signal, done.signal);
      await aborted(over.signal);
      if (!done.isSet) await pause(workplace.graceMs, done.signal);
      return "overdue";
    };
    const working = context.with(contextOf(delivery.handoff.trace), () => scopes.run([], work));
    const outcome = await Promise.race([working, overdue()]);
    if (outcome === "overdue") this.lease.log("the handler outlasted its grace, and may still be running");
    done.set();
    run.stop.set();
    return outcome;
  }

  /** Gives the refusal, if the output is to be repaired. */
  async #handIn(run: Run, outcome: Outcome): Promise<v1.Refusal | undefined> {
    if (run.ending) await this.#wait(run, run.ending, outcome);
    else if (outcome === "overdue") await this.#giveBack();
    else if ("output" in outcome) return this.#submitOutput(run, outcome.output);
    else if (this.#isChildsQuestion(outcome.error)) await this.#wait(run, { waitFor: v1.WaitFor.ANSWER }, outcome);
    else await this.#handInError(outcome.error);
    return undefined;
  }

  #isChildsQuestion(error: unknown): boolean {
    const { id, isReview } = this.lease.delivery.handoff;
    return error instanceof NeedsInputError && error.status.parentId === id && !isReview;
  }

  #handInError(error: unknown): Promise<void> {
    if (error instanceof TaskError) {
      if (error.retryAfterMs === undefined) return this.#fail(error);
      const pauseMs = Math.min(Math.max(Math.ceil(error.retryAfterMs) || 0, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS);
      const note = this.lease.secrets.redacted(messageOf(error), MESSAGE_BYTES);
      return this.#release({ note, retryAfter: durationFromMs(pauseMs) });
    }
    // Each library has an error of its own for an aborted signal.
    if (this.lease.workplace.stop.aborted) return this.#giveBack();
    return this.#fail(new TaskError(messageOf(error), { retryable: hasReason(error, ...LASTING) ? false : undefined }));
  }

  async #wait(run: Run, ending: Ending, outcome: Outcome): Promise<void> {
    const hasUnsavedCall = run.toolCalls.some((around) => !around.some((scope) => scope.isSaved));
    if (this.#isAtMostOnce && (outcome === "overdue" || hasUnsavedCall)) {
      const message = "the work is at most once, and a wait would repeat a tool call outside `once`";
      return this.#fail(new TaskError(message, { code: "cannot_wait" }));
    }
    if ("waitFor" in ending) return this.#release(ending);
    const question = this.lease.secrets.redacted(ending.question);
    const value = create(v1.ResultPacketSchema, {
      status: v1.ResultStatus.NEEDS_INPUT,
      question,
      questionKey: ending.key,
    });
    await this.#submit({ case: "result", value }, []);
  }

  async #submitOutput(run: Run, output: unknown): Promise<v1.Refusal | undefined> {
    let json: string;
    try {
      const written = write(output);
      written.files.push(...run.attached);
      json = await this.lease.untilOverdue(() => run.stored(written));
    } catch (error) {
      if (!(error instanceof StoppedError)) await this.#fail(notTaken(error));
      return undefined;
    }
    // A string may be the value, or a model's text that holds it.
    if (typeof output === "string") return this.#submit({ case: "rawText", value: output }, run.attached);
    const value = create(v1.ResultPacketSchema, { output: { case: "outputJson", value: json } });
    return this.#submit({ case: "result", value }, run.attached);
  }

  async #submit(submission: Submission, attached: BatonFile[]): Promise<v1.Refusal | undefined> {
    try {
      const files = attached.map((file) => file.toMessage());
      const [textMayBeValue, restartsForRepair] = [submission?.case === "rawText", !this.#isAtMostOnce];
      const { state, refusal } = await this.lease.submit({ submission, files, textMayBeValue, restartsForRepair });
      return state === v1.HandoffState.WORKING ? refusal : undefined;
    } catch (error) {
      if (!hasReason(error, ...REFUSED)) throw error;
      await this.#fail(notTaken(error));
      return undefined;
    }
  }

  #giveBack(): Promise<void> {
    if (!this.#isAtMostOnce) return this.#release({ note: "the worker was stopped" });
    return this.#fail(new TaskError("the worker was stopped during the work", { code: "worker_stopped" }));
  }

  async #release(request: { note?: string; retryAfter?: Duration; waitFor?: v1.WaitFor }): Promise<void> {
    try {
      await this.lease.release(request);
    } catch (error) {
      if (!hasReason(error, ...REFUSED)) throw error;
      await this.#fail(new TaskError(messageOf(error), { code: "cannot_wait", retryable: false }));
    }
  }

  async #fail(error: TaskError): Promise<void> {
    const { secrets } = this.lease;
    const [code, message] = [secrets.redacted(error.code), secrets.redacted(messageOf(error), MESSAGE_BYTES)];
    this.lease.log(`the attempt failed with ${code}: ${message}`);
    const value = { status: v1.ResultStatus.FAILED, failure: { code, message, retryable: error.retryable } };
    await this.lease.submit({ submission: { case: "result", value } });
  }
}

function notTaken(cause: unknown): TaskError {
  return new TaskError(`the result cannot be stored: ${messageOf(cause)}`, {
    code: "result_not_taken",
    retryable: false,
  });
}
