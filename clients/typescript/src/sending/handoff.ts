import { create } from "@bufbuild/protobuf";
import { CanceledError, FailedError, NeedsInputError, OutputError, PartialError } from "../errors.js";
import * as v1 from "../proto.js";
import type { Caller } from "../transport/caller.js";
import { eventsOf, rpc } from "../transport/events.js";
import type { BatonFile, Origin } from "../values/file.js";
import { read } from "../values/json.js";
import { filesIn, partsOf, textOf } from "../values/parts.js";
import { type Schema, validate } from "../values/schema.js";

export interface TextPiece {
  text: string;
  /** The text before it is void, as after a retry. */
  startsAnew: boolean;
}

/** A handoff that was sent, whose result is a `T`. */
export class Handoff<T> {
  readonly #caller: Caller;
  readonly #returns: Schema<T> | undefined;
  #id: string;
  /** A status that came with the send, and saves a call. */
  #known: v1.Handoff | undefined;
  #questionSeen = 0;

  /** @internal */
  constructor(caller: Caller, id: string, returns?: Schema<T>, known?: v1.Handoff) {
    this.#caller = caller;
    this.#id = id;
    this.#returns = returns;
    this.#known = known;
  }

  /** After a wait, that of its newest redrive. */
  get id(): string {
    return this.#id;
  }

  /** The handoff as it stands. */
  async status(): Promise<v1.Handoff> {
    const { handoff } = await this.#caller.call(rpc.getStatus, { handoffId: this.#id });
    return handoff ?? create(v1.HandoffSchema);
  }

  /** Waits until it has ended or has a question. */
  async result({ signal }: { signal?: AbortSignal } = {}): Promise<T> {
    const output = (await this.#outcome(signal))?.output;
    const value = output?.case === "outputText" ? output.value : read(output?.value ?? "", this.#origin());
    return validate(this.#returns, value);
  }

  /** Waits as `result` does. Gives the files of the result's artifacts and output. */
  async files({ signal }: { signal?: AbortSignal } = {}): Promise<BatonFile[]> {
    return filesIn(partsOf(await this.#outcome(signal)), this.#origin());
  }

  /** Its events after a sequence number, up to the one that ends it, without gap or repeat. */
  events({ after = 0, signal }: { after?: number; signal?: AbortSignal } = {}): AsyncGenerator<v1.HandoffEvent> {
    return eventsOf(this.#caller.with({ signal }), this.#id, after);
  }

  /** The text that its holders stream, until it has ended or has an open question. */
  async *text({ signal }: { signal?: AbortSignal } = {}): AsyncGenerator<TextPiece> {
    for await (const { content, state, sequence } of this.events({ signal })) {
      if (content?.text) yield { text: content.text, startsAnew: content.startsText };
      // The reader may be the one who has to answer.
      if (state === v1.HandoffState.NEEDS_INPUT && (await this.status()).lastSequence === sequence) return;
    }
  }

  /** Answers the question that `result` gave last, or else the open one. */
  answer(text: string): Promise<void> {
    return this.#provide({ parts: [create(v1.PartSchema, { content: { case: "text", value: text } })] });
  }

  /** Takes the draft as the result, in place of answering. */
  acceptDraft(): Promise<void> {
    return this.#provide({ acceptDraft: true });
  }

  /** Calls it off, with its descendants. */
  async cancel(note = ""): Promise<void> {
    await this.#caller.call(rpc.cancelHandoff, { handoffId: this.#id, note });
  }

  async #provide(input: { parts?: v1.Part[]; acceptDraft?: boolean }): Promise<void> {
    // With no open question, any number gets the error that says so.
    const questionNumber = this.#questionSeen || (await this.status()).openQuestion || 1;
    await this.#caller.call(rpc.provideInput, { handoffId: this.#id, questionNumber, ...input });
    this.#questionSeen = 0;
  }

  async #outcome(signal: AbortSignal | undefined): Promise<v1.ResultPacket | undefined> {
    const caller = this.#caller.with({ signal });
    let status = this.#known;
    this.#known = undefined;
    while (!status || !(status.isFinal || status.state === v1.HandoffState.NEEDS_INPUT)) {
      status = (await caller.waiting((wait) => caller.call(rpc.getStatus, { handoffId: this.#id, wait }))).handoff;
    }
    this.#id = status.id;
    this.#questionSeen = status.openQuestion;
    const reason = v1.EventReason[status.reason] ?? "";
    switch (status.state) {
      case v1.HandoffState.COMPLETED:
        if (status.isErased) throw new OutputError("ERASED", `the result of handoff ${status.id} was erased`);
        return status.result;
      case v1.HandoffState.NEEDS_INPUT:
        throw new NeedsInputError(reason, textOf(status.dialogue.at(-1)), status);
      case v1.HandoffState.PARTIAL:
        throw new PartialError(reason, "was done only in part", status);
      case v1.HandoffState.CANCELED:
        throw new CanceledError(reason, "was canceled", status);
      default:
        throw new FailedError(reason, `failed: ${status.failures.at(-1)?.message || reason}`, status);
    }
  }

  #origin(): Origin {
    return { caller: this.#caller, handoffId: this.#id };
  }
}
