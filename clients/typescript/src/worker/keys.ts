import { AsyncLocalStorage } from "node:async_hooks";
import { createHash } from "node:crypto";
import { clone, create, toBinary } from "@bufbuild/protobuf";
import * as v1 from "../proto.js";
import { canonical } from "../values/json.js";

/** A `once` whose function is running. Each counts for itself, because a later run skips it. */
export interface Scope {
  name: string;
  hasToolCall?: boolean;
  /** `authorize` has failed in it. */
  wasHeldBack?: boolean;
  isSaved?: boolean;
}

/** The `once`s around the running code, from the innermost. */
export const scopes = new AsyncLocalStorage<Scope[]>();

/** Names a run's sends, questions and tool calls alike in each run, so that a later run finds them. */
export class Keys {
  /** The checkpoint that the run has read, after which it may skip work and so count from another start. */
  resumedAt = 0;
  readonly #counts = new Map<string, number>();

  /** A digest of the act, and the number of equal acts before it. */
  next(kind: "send" | "ask" | "tool", content: string | Uint8Array): string {
    const scope = scopes.getStore()?.[0]?.name ?? "";
    const digest = createHash("sha256").update(`${scope}\0${kind} `).update(content).digest("hex").slice(0, 32);
    const count = this.#counts.get(digest) ?? 0;
    this.#counts.set(digest, count + 1);
    return `${digest}-${count}`;
  }

  /** From what the server compares when a child is sent again. */
  forSend(envelope: v1.Envelope): string {
    const compared = clone(v1.EnvelopeSchema, envelope);
    compared.payloadJson = canonical(envelope.payloadJson);
    (compared.task ??= create(v1.TaskSchema)).due = { case: undefined };
    (compared.returnContract ??= create(v1.ReturnContractSchema)).outputSchemaJson = "";
    (compared.metadata ??= create(v1.EnvelopeMetadataSchema)).labels = {};
    return this.next("send", toBinary(v1.EnvelopeSchema, compared));
  }
}
