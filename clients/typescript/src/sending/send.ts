import { type MessageInitShape, clone, create } from "@bufbuild/protobuf";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { invalid } from "../faults.js";
import * as v1 from "../proto.js";
import { currentTrace } from "../tracing.js";
import type { Caller } from "../transport/caller.js";
import { rpc } from "../transport/events.js";
import type { BatonFile } from "../values/file.js";
import { write } from "../values/json.js";
import { type ResultSchema, jsonSchemaOf } from "../values/schema.js";
import { Handoff } from "./handoff.js";

export interface SendOptions<T> {
  /** The result's type, which becomes the output schema unless it is any string. */
  returns?: ResultSchema<T>;
  /** What is true once the task is done. */
  goal?: string;
  /** The idempotency key: a send with the same one gets the first handoff back. */
  key?: string;
  /** The time allowed for the work. */
  timeoutMs?: number;
  /** The tools that the receiver may call. */
  tools?: string[];
  labels?: Record<string, string>;
  /** Files that travel beside the payload. */
  files?: BatonFile[];
  /** The token of the person for whom the work is done. */
  userToken?: string;
  /** Anything else, such as routes, policy, budget or retries. The other options win over it. */
  envelope?: MessageInitShape<typeof v1.EnvelopeSchema>;
  /** Ends the send and the handle's calls. It does not cancel the handoff. */
  signal?: AbortSignal;
}

export interface Sender {
  caller: Caller;
  /** A job gives its children keys. */
  adopt?: (request: v1.SendHandoffRequest, envelope: v1.Envelope) => void;
}

export async function begin<T>(
  { caller, adopt }: Sender,
  agent: string,
  payload: unknown,
  options: SendOptions<T>,
  { waits }: { waits: boolean },
): Promise<Handoff<T>> {
  const { json, files } = write(payload);
  const envelope = envelopeOf(agent, json, options);
  const { key: idempotencyKey, userToken } = options;
  const request = create(v1.SendHandoffRequestSchema, { envelope, idempotencyKey, userToken, trace: currentTrace() });
  // Before any wait, so that equal sends are counted in the order in which they were made.
  adopt?.(request, envelope);
  for (const file of [...files, ...(options.files ?? [])]) await file.store(caller);
  const { handoff } = await (waits
    ? caller.waiting((wait) => caller.call(rpc.sendHandoff, { ...request, wait }))
    : caller.call(rpc.sendHandoff, request));
  return new Handoff(caller, handoff?.id ?? "", options.returns, waits ? handoff : undefined);
}

function envelopeOf(agent: string, json: string, options: SendOptions<unknown>): v1.Envelope {
  const { returns, goal, timeoutMs, tools, labels, files = [] } = options;
  const envelope = clone(v1.EnvelopeSchema, create(v1.EnvelopeSchema, options.envelope));
  if (agent) (envelope.route ??= create(v1.RouteSchema)).agent = agent;
  if (json !== "null") envelope.payloadJson = json;
  if (goal) (envelope.task ??= create(v1.TaskSchema)).goal = goal;
  if (timeoutMs !== undefined) {
    if (!Number.isFinite(timeoutMs)) throw invalid("timeoutMs", "expected a finite number");
    (envelope.task ??= create(v1.TaskSchema)).due = { case: "timeout", value: durationFromMs(Math.ceil(timeoutMs)) };
  }
  if (tools)
    (envelope.policy ??= create(v1.PolicySchema)).allowedTools = create(v1.StringListSchema, { values: tools });
  if (labels) Object.assign((envelope.metadata ??= create(v1.EnvelopeMetadataSchema)).labels, labels);
  for (const file of files) {
    const parts = [{ content: { case: "file" as const, value: file.toMessage() } }];
    (envelope.state ??= create(v1.WorkStateSchema)).artifacts.push(
      create(v1.ArtifactSchema, { name: file.name, parts }),
    );
  }
  const schema = returns && !envelope.returnContract?.outputSchemaJson && jsonSchemaOf(returns);
  if (schema) (envelope.returnContract ??= create(v1.ReturnContractSchema)).outputSchemaJson = schema;
  return envelope;
}
