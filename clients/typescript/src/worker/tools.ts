import { DeniedError } from "../errors.js";
import { DenialReason, ToolDecision, WaitFor } from "../proto.js";
import { eventsOf, rpc } from "../transport/events.js";
import { canonical, write } from "../values/json.js";
import { scopes } from "./keys.js";
import type { Run } from "./run.js";

export interface AuthorizeOptions {
  /** If false, a pending approval ends this run, and a later one begins once it is decided. */
  hold?: boolean;
  /** Names this one call, as a model's id for it does. */
  callId?: string;
}

export async function authorize(run: Run, tool: string, args: unknown, options: AuthorizeOptions): Promise<void> {
  const argumentsJson = run.lease.secrets.redacted(write(args).json);
  const { hold = true, callId = run.keys.next("tool", `${tool} ${canonical(argumentsJson)}`) } = options;
  const around = scopes.getStore() ?? [];
  try {
    await untilAllowed(run, { tool, argumentsJson, callId }, hold);
  } catch (error) {
    for (const scope of around) scope.wasHeldBack = true;
    throw error;
  }
  for (const scope of around) scope.hasToolCall = true;
  run.toolCalls.push(around);
}

async function untilAllowed(
  run: Run,
  request: { tool: string; argumentsJson: string; callId: string },
  hold: boolean,
): Promise<void> {
  const { lease } = run;
  for (;;) {
    run.unlessStopped();
    // A stop must not drop the answer, since the approval may be used up by then.
    const answer = await lease.record(lease.holder.call(rpc.authorizeToolCall, request));
    if (answer.decision === ToolDecision.ALLOW) return;
    if (answer.decision !== ToolDecision.PENDING_APPROVAL) {
      throw new DeniedError(DenialReason[answer.denialReason] ?? "", answer.message);
    }
    if (!hold) run.endWith({ waitFor: WaitFor.APPROVAL });
    await lease.record(decisionOn(run, answer.approvalId)).catch((error: unknown) => {
      if (run.stop.isSet) run.endWith({ waitFor: WaitFor.APPROVAL });
      throw error;
    });
  }
}

async function decisionOn({ lease, stop }: Run, approvalId: string): Promise<void> {
  const { id, lastSequence } = lease.delivery.handoff;
  for await (const { content } of eventsOf(lease.holder.with({ signal: stop.signal }), id, lastSequence)) {
    if (content?.approvalId === approvalId) return;
  }
}
