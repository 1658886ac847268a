package dev.baton.client;

import dev.baton.v1.AuthorizeToolCallRequest;
import dev.baton.v1.AuthorizeToolCallResponse;
import dev.baton.v1.HandoffEvent;
import dev.baton.v1.HandoffServiceGrpc;
import dev.baton.v1.ToolDecision;
import dev.baton.v1.WaitFor;
import java.util.List;
import java.util.stream.Stream;

/** Asks whether a tool may be called, and waits for an approval. */
final class ToolCalls {
  private ToolCalls() {}

  /** The call's id may be null. */
  static void authorize(Run run, String tool, Object arguments, String callId, boolean holdsSlot) {
    String json = run.lease.secrets.redact(Json.write(arguments).json());
    String id = callId == null ? run.keys.next("tool " + tool + " " + Json.canonical(json)) : callId;
    List<Once> scopes = Once.all();
    try {
      untilAllowed(run, AuthorizeToolCallRequest.newBuilder().setTool(tool).setArgumentsJson(json).setCallId(id).build(), holdsSlot);
    } catch (BatonException | StoppedException error) {
      scopes.forEach(once -> once.wasHeldBack = true);
      throw error;
    }
    scopes.forEach(once -> once.hasToolCall = true);
    run.toolCalls.add(scopes);
  }

  private static void untilAllowed(Run run, AuthorizeToolCallRequest request, boolean holdsSlot) {
    while (true) {
      run.throwIfStopped();
      // A stop must not drop the answer, since the approval may be used up by then.
      AuthorizeToolCallResponse answer = run.lease.record(HandoffServiceGrpc.getAuthorizeToolCallMethod(), request);
      if (answer.getDecision() == ToolDecision.TOOL_DECISION_ALLOW) {
        return;
      }
      if (answer.getDecision() != ToolDecision.TOOL_DECISION_PENDING_APPROVAL) {
        throw new DeniedException(Protos.word(answer.getDenialReason()), answer.getMessage());
      }
      if (!holdsSlot || !awaitDecision(run, answer.getApprovalId())) {
        throw run.endWith(new Run.Wait(WaitFor.WAIT_FOR_APPROVAL));
      }
    }
  }

  /** Says whether it came before the run was stopped. */
  private static boolean awaitDecision(Run run, String approvalId) {
    int offeredAt = run.lease.delivery.getHandoff().getLastSequence();
    try (Stream<HandoffEvent> events = run.connection.events(run.lease.id, offeredAt)) {
      return events.anyMatch(event -> event.getContent().getApprovalId().equals(approvalId));
    } catch (StoppedException stopped) {
      return false;
    } catch (ConflictException error) {
      if (!error.is("LEASE_LOST")) {
        throw error;
      }
      run.lease.ended.set();
      return false;
    }
  }
}
