package dev.baton.client;

import dev.baton.v1.Delivery;
import dev.baton.v1.Refusal;
import dev.baton.v1.WaitFor;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicReference;

/** The state of one run of a handler. */
final class Run {
  record Checkpoint(String json, int number) {}

  /** How the run ends, whatever the handler returns. */
  sealed interface Ending {}

  record Question(String text, String key) implements Ending {}

  record Wait(WaitFor waitFor) implements Ending {}

  final HeldLease lease;
  final Notes notes;
  /** Null unless this run is a repair. */
  final Refusal refusal;

  final Signal stop;
  /** For the calls that a handler may be stopped in. */
  final Connection connection;

  final Origin origin;
  final Keys keys = new Keys();
  final List<BatonFile> attached = new CopyOnWriteArrayList<>();
  /** For each tool call that was allowed, the {@code once}s that it was made in. */
  final Queue<List<Once>> toolCalls = new ConcurrentLinkedQueue<>();

  final AtomicReference<Ending> ending = new AtomicReference<>();
  final Checkpoint inherited;
  final AtomicReference<Checkpoint> checkpoint;

  Run(HeldLease lease, Notes notes, Refusal refusal, Checkpoint inherited) {
    this.lease = lease;
    this.notes = notes;
    this.refusal = refusal;
    this.inherited = inherited;
    checkpoint = new AtomicReference<>(inherited);
    stop = lease.workerStop.child();
    stop.onSet(lease.ended.onSet(stop::set));
    connection = lease.holder.untilInterruptedOr(stop);
    origin = new Origin(lease.holder.untilInterruptedOr(lease.ended), lease.id);
  }

  /** The transfer's, where there is one. */
  static String payloadOf(Delivery delivery) {
    String transferred = delivery.getTransfer().getPayloadJson();
    return transferred.isEmpty() ? delivery.getEnvelope().getPayloadJson() : transferred;
  }

  /** Writes a value that is to be stored, and uploads its files. */
  String stored(Object value) {
    Json.Written written = Json.write(value);
    if (lease.secrets.areIn(written.json())) {
      throw Failures.invalid("it holds the lease token or the end user's, which is a secret");
    }
    Uploads.store(lease.holder, written.files());
    return written.json();
  }

  void throwIfStopped() {
    Cutoff.only(stop).check();
  }

  StoppedException endWith(Ending how) {
    ending.compareAndSet(null, how);
    stop.set();
    return new StoppedException();
  }

  boolean hasUnsavedToolCall() {
    return toolCalls.stream().anyMatch(scopes -> scopes.stream().noneMatch(once -> once.isSaved));
  }
}
