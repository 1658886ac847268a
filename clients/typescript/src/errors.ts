import type { Handoff } from "./proto.js";

export interface ErrorDetails extends ErrorOptions {
  metadata?: Record<string, string>;
  fields?: Record<string, string>;
  retryAfterMs?: number;
}

/** The base of Baton's errors. */
export class BatonError extends Error {
  /** A name from the contract, such as `UNKNOWN_AGENT`. */
  readonly reason: string;
  readonly metadata: Record<string, string>;
  /** What is wrong with each field at fault. */
  readonly fields: Record<string, string>;
  /** Set where the same call may succeed later. */
  readonly retryAfterMs: number | undefined;

  constructor(reason: string, message: string, details: ErrorDetails = {}) {
    super(message, details);
    this.name = new.target.name;
    this.reason = reason;
    this.metadata = details.metadata ?? {};
    this.fields = details.fields ?? {};
    this.retryAfterMs = details.retryAfterMs;
  }
}

/** A malformed or oversized request, or a value that JSON cannot hold. */
export class InvalidRequestError extends BatonError {}
/** A bad token, too little authority, or a tool that may not be called. */
export class DeniedError extends BatonError {}
/** No such handoff or agent. */
export class NotFoundError extends BatonError {}
/** The request is sound, but the state of things does not allow it. */
export class ConflictError extends BatonError {}
/** A side effect that is at most once began in an earlier run, and saved no result. */
export class MayHaveRunError extends ConflictError {}
/** Patience ran out. The call may have taken effect. */
export class UnavailableError extends BatonError {}
/** A value does not fit its schema, or was erased. */
export class OutputError extends BatonError {}

/** A handoff has no result to give. */
export class HandoffError extends BatonError {
  constructor(
    reason: string,
    message: string,
    /** The handoff as it now stands. */
    readonly status: Handoff,
  ) {
    super(reason, `handoff ${status.id} ${message}`);
  }
}

/** Baton gave up. */
export class FailedError extends HandoffError {}
/** It was called off. */
export class CanceledError extends HandoffError {}
/** Only part of the work was done. */
export class PartialError extends HandoffError {}
/** The receiver has a question, or a draft that it is unsure of. */
export class NeedsInputError extends HandoffError {
  constructor(
    reason: string,
    readonly question: string,
    status: Handoff,
  ) {
    super(reason, `asks: ${question}`, status);
  }
}

/** This run of the handler is to end, for a cancel, a stop or a wait. Let it pass. */
export class StoppedError extends Error {
  override name = "StoppedError";

  constructor() {
    super("the work is to stop");
  }
}

export interface TaskErrorOptions extends ErrorOptions {
  /** A short name for programs. */
  code?: string;
  /** Whether another attempt could help. `true` also says that nothing was done. */
  retryable?: boolean;
  /** For a provider's limit. Nothing fails: the work is given back, and the agent gets none for that long. */
  retryAfterMs?: number;
}

/** How a handler says why it has no result. */
export class TaskError extends Error {
  override name = "TaskError";
  readonly code: string;
  readonly retryable: boolean | undefined;
  readonly retryAfterMs: number | undefined;

  constructor(message: string, options: TaskErrorOptions = {}) {
    super(message, options);
    this.code = options.code ?? "error";
    this.retryable = options.retryable;
    this.retryAfterMs = options.retryAfterMs;
  }
}
