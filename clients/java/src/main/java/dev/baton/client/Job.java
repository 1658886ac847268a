package dev.baton.client;

import com.fasterxml.jackson.core.type.TypeReference;
import dev.baton.v1.AddUsageRequest;
import dev.baton.v1.Delivery;
import dev.baton.v1.DialogueTurn;
import dev.baton.v1.GetStatusRequest;
import dev.baton.v1.HandoffServiceGrpc;
import dev.baton.v1.Part;
import dev.baton.v1.Refusal;
import dev.baton.v1.ReportProgressRequest;
import dev.baton.v1.ResultPacket;
import dev.baton.v1.Usage;
import dev.baton.v1.WaitFor;
import dev.baton.v1.WorkState;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * One run of a handler. What it sends are children of its handoff. Threads may share it.
 *
 * <p>A handler runs again from its start after a crash, a question, a wait or a repair. Its finished children,
 * answers and saved results are then handed back to it.
 */
public final class Job {
  /** Work whose result is saved. */
  @FunctionalInterface
  public interface Work<T, E extends Exception> {
    /** Does the work. */
    T run() throws E;
  }

  private final Run run;
  private final HeldLease lease;
  private final Delivery delivery;

  Job(Run run) {
    this.run = run;
    lease = run.lease;
    delivery = lease.delivery;
  }

  /** The handoff's id. */
  public String id() {
    return lease.id;
  }

  /** What is true once the task is done. */
  public String goal() {
    return delivery.getEnvelope().getTask().getGoal();
  }

  /** From 1. */
  public int attempt() {
    return delivery.getHandoff().getAttempt();
  }

  /** All that was delivered but the tokens, so that it is safe to print. */
  public Delivery delivery() {
    return delivery.toBuilder().setLease(delivery.getLease().toBuilder().clearToken().clearUserToken()).build();
  }

  /** A secret, with which another process can call under this lease. */
  public String leaseToken() {
    return delivery.getLease().getToken();
  }

  /** The token of the person for whom the work is done, if this agent may have it. */
  public Optional<String> userToken() {
    return Optional.of(delivery.getLease().getUserToken()).filter(token -> !token.isEmpty());
  }

  /** Why the last run's result did not fit, if this run is to repair that. */
  public Optional<Refusal> refusal() {
    return Optional.ofNullable(run.refusal);
  }

  /** Makes any other call under the lease, such as a transfer. */
  public BatonClient client() {
    return new BatonClient(run.connection, false);
  }

  /** Whether this run is to end. The handler's thread is interrupted when that becomes true. */
  public boolean isStopped() {
    return run.stop.isSet();
  }

  /** Tells the sender what is being done. */
  public void progress(String note) {
    report(note, ReportProgressRequest.newBuilder());
  }

  /** The same, with a fraction from 0 to 1. */
  public void progress(String note, double fraction) {
    report(note, ReportProgressRequest.newBuilder().setFraction(fraction));
  }

  /** Adds to the text that the sender reads as it is written. It never waits. */
  public void stream(String text) {
    run.notes.write(text);
  }

  /** Adds to what the run has consumed. */
  public void addUsage(String model, Usage usage) {
    addUsage(model, usage, "");
  }

  /** The same, counted once for a key such as a provider's id of its reply. */
  public void addUsage(String model, Usage usage, String key) {
    AddUsageRequest request = AddUsageRequest.newBuilder().setModel(model).setUsage(usage).setKey(key).build();
    lease.record(HandoffServiceGrpc.getAddUsageMethod(), request);
  }

  /** Saves where a later run can resume. */
  public void checkpoint(Object value) {
    String json = run.stored(value);
    lease.report(ReportProgressRequest.newBuilder().setCheckpointJson(json));
    run.checkpoint.updateAndGet(last -> new Run.Checkpoint(json, last.number() + 1));
    run.throwIfStopped();
  }

  /** The last checkpoint. Once a run has resumed from one, equal sends and questions need keys of their own. */
  public <T> Optional<T> restore(Class<T> type) {
    Run.Checkpoint last = run.checkpoint.get();
    if (last.json().isEmpty()) {
      return Optional.empty();
    }
    if (last.equals(run.inherited)) {
      run.keys.resumedAt = last.number();
    }
    return Optional.ofNullable(Json.read(last.json(), type, run.origin));
  }

  /** Those in its artifacts, its payload, the last step's result and the answers. */
  public List<BatonFile> files() {
    WorkState state = delivery.getTransfer().hasState() ? delivery.getTransfer().getState() : delivery.getEnvelope().getState();
    List<Part> parts = Protos.partsOf(state.getArtifactsList(), Run.payloadOf(delivery));
    ResultPacket previous = delivery.getPreviousResult();
    parts.addAll(Protos.partsOf(previous.getArtifactsList(), previous.getOutputJson()));
    turns().filter(DialogueTurn::getIsAnswer).forEach(answer -> parts.addAll(answer.getPartsList()));
    return FileJson.filesIn(parts, run.origin);
  }

  /** Adds a file to the result of this run, beside its output. */
  public void attach(BatonFile file) {
    run.attached.add(Objects.requireNonNull(file, "file"));
  }

  /** Begins a child. With no key, it gets one from its content and the number of equal sends before it. */
  public Outgoing handOff(String agent, Object payload) {
    return new Outgoing(run.connection, run, agent, payload);
  }

  /** Returns if every child has ended. Otherwise this run ends, and holds no slot until they have. */
  public void waitForChildren() {
    GetStatusRequest request = GetStatusRequest.newBuilder().setHandoffId(id()).build();
    if (lease.record(HandoffServiceGrpc.getGetStatusMethod(), request).getHandoff().getLiveChildren() > 0) {
      throw run.endWith(new Run.Wait(WaitFor.WAIT_FOR_CHILDREN));
    }
  }

  /** Gives the sender's answer. With none yet, this run ends, and a later one must ask in the same words. */
  public String ask(String question) {
    return answerTo(question, run.keys.next("ask " + question), run.keys.resumedAt);
  }

  /** The same, under a key of one's own. */
  public String ask(String question, String key) {
    return answerTo(question, key, 0);
  }

  /** Returns if the tool may be called, or throws a {@link DeniedException}. It keeps its slot during an approval. */
  public void authorize(String tool, Object arguments) {
    authorize(tool, arguments, null);
  }

  /** The same, under a call id of one's own. */
  public void authorize(String tool, Object arguments, String callId) {
    ToolCalls.authorize(run, tool, arguments, callId, true);
  }

  /** Like {@link #authorize}, but a pending approval ends this run, and a later one begins once it is decided. */
  public void authorizeOrRelease(String tool, Object arguments) {
    authorizeOrRelease(tool, arguments, null);
  }

  /** The same, under a call id of one's own. */
  public void authorizeOrRelease(String tool, Object arguments, String callId) {
    ToolCalls.authorize(run, tool, arguments, callId, false);
  }

  /** Gives the result that is saved under the name. With none, it does the work and saves that. */
  public <T, E extends Exception> T once(String name, Class<T> type, Work<T, E> work) throws E {
    return new Once(run, name, false).get(type, work);
  }

  /** The same, for a result of a generic type. */
  public <T, E extends Exception> T once(String name, TypeReference<T> type, Work<T, E> work) throws E {
    return new Once(run, name, false).get(type.getType(), work);
  }

  /** Like {@link #once}, but throws a {@link MayHaveRunException} if an earlier run began it and saved nothing. */
  public <T, E extends Exception> T atMostOnce(String name, Class<T> type, Work<T, E> work) throws E {
    return new Once(run, name, true).get(type, work);
  }

  private void report(String note, ReportProgressRequest.Builder request) {
    run.notes.report(request.setNote(Protos.clip(lease.secrets.redact(note), 16 << 10)));
    run.throwIfStopped();
  }

  private Stream<DialogueTurn> turns() {
    return delivery.getHandoff().getDialogueList().stream();
  }

  private String answerTo(String question, String key, int resumedAt) {
    String words = lease.secrets.redact(question);
    int stage = delivery.getHandoff().getStage();
    for (DialogueTurn asked : turns().filter(it -> !it.getIsAnswer() && it.getStage() == stage && it.getKey().equals(key)).toList()) {
      Optional<DialogueTurn> answer =
          turns().filter(it -> it.getIsAnswer() && it.getQuestionNumber() == asked.getQuestionNumber()).findFirst();
      if (answer.isEmpty()) {
        continue;
      }
      if (!Protos.textOf(asked).equals(words)) {
        throw new ConflictException("IDEMPOTENCY_KEY_REUSED", "the key was used for a question in other words");
      }
      if (asked.getCheckpointCount() < resumedAt) {
        throw new ConflictException(
            "IDEMPOTENCY_KEY_REUSED", "an equal question was answered before the checkpoint: give each a key");
      }
      return Protos.textOf(answer.get());
    }
    throw run.endWith(new Run.Question(words, key));
  }
}
