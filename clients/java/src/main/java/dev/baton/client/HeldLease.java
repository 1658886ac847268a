package dev.baton.client;

import com.google.protobuf.Message;
import dev.baton.v1.Delivery;
import dev.baton.v1.EventReason;
import dev.baton.v1.HandoffEvent;
import dev.baton.v1.HandoffServiceGrpc;
import dev.baton.v1.HandoffState;
import dev.baton.v1.ReceiveHandoffRequest;
import dev.baton.v1.ReleaseHandoffRequest;
import dev.baton.v1.ReportProgressRequest;
import dev.baton.v1.SubmitResultRequest;
import dev.baton.v1.SubmitResultResponse;
import io.grpc.MethodDescriptor;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** One lease: its heartbeats, its end, and the calls that give it up. */
final class HeldLease {
  /** Most work is done sooner, and so needs no stream to hear of a cancel. */
  private static final Duration UNWATCHED = Duration.ofMillis(200);
  /** A worker that is stopping waits no longer for a server that is down. */
  private static final Duration TIME_TO_GIVE_BACK = Duration.ofSeconds(5);

  final Delivery delivery;
  final String id;
  final Secrets secrets;
  final Signal workerStop;
  final Signal ended = new Signal();
  final Signal hasDelegated = new Signal();
  /** Calls with the lease's token until the lease ends. It waits out any outage, as the lease does. */
  final Connection holder;
  /** Null unless it came with the reply to the result. */
  Delivery nextOffer;

  private final Connection agent;
  private final Supplier<Optional<ReceiveHandoffRequest>> nextTerms;

  HeldLease(Connection agent, Delivery delivery, Signal workerStop, Supplier<Optional<ReceiveHandoffRequest>> nextTerms) {
    this.agent = agent.withPatience(Connection.FOREVER).until(ended);
    this.delivery = delivery;
    this.workerStop = workerStop;
    this.nextTerms = nextTerms;
    id = delivery.getHandoff().getId();
    secrets = new Secrets(delivery.getLease());
    holder = this.agent.withToken(delivery.getLease().getToken());
    if (delivery.getHandoff().getLiveChildren() > 0) {
      hasDelegated.set();
    }
  }

  /** Renews and watches it, until it has ended. */
  void keep() {
    renewLater();
    ended.unlessSetWithin(UNWATCHED, this::watch);
  }

  /** Makes a call that an interruption does not cut short, since it records finished work. */
  <Q extends Message, R> R record(MethodDescriptor<Q, R> method, Q request) {
    try {
      return holder.call(method, request);
    } catch (ConflictException error) {
      if (!error.is("LEASE_LOST")) {
        throw error;
      }
      ended.set();
      throw new StoppedException();
    }
  }

  void report(ReportProgressRequest.Builder request) {
    if (record(HandoffServiceGrpc.getReportProgressMethod(), request.build()).getStop()) {
      ended.set();
    }
  }

  /** Also asks for the slot's next offer, which saves a call. */
  SubmitResultResponse submit(SubmitResultRequest.Builder submission) {
    SubmitResultRequest request = Connection.keyed(submission.build());
    Optional<ReceiveHandoffRequest> next = nextTerms.get();
    if (next.isPresent()) {
      SubmitResultRequest asking = request.toBuilder().setLeaseToken(delivery.getLease().getToken()).setNext(next.get()).build();
      try {
        SubmitResultResponse response =
            untilOverdue(overdue -> agent.until(overdue).call(HandoffServiceGrpc.getSubmitResultMethod(), asking));
        nextOffer = response.hasNext() ? response.getNext() : null;
        return response;
      } catch (DeniedException error) {
        if (!error.is("UNAUTHENTICATED")) {
          throw error;
        }
      }
    }
    return untilOverdue(overdue -> holder.until(overdue).call(HandoffServiceGrpc.getSubmitResultMethod(), request));
  }

  void release(ReleaseHandoffRequest.Builder request) {
    untilOverdue(overdue -> holder.until(overdue).call(HandoffServiceGrpc.getReleaseHandoffMethod(), request.build()));
  }

  /** Gives a task a signal that is set once a stopping worker has waited long enough for it. */
  <T> T untilOverdue(Function<Signal, T> task) {
    Signal overdue = new Signal();
    overdue.onSet(workerStop.onSet(() -> overdue.unlessSetWithin(TIME_TO_GIVE_BACK, overdue::set)));
    try {
      return task.apply(overdue);
    } finally {
      overdue.set();
    }
  }

  private void renewLater() {
    ended.unlessSetWithin(Protos.of(delivery.getLease().getPeriod()).dividedBy(3), () -> {
      try {
        report(ReportProgressRequest.newBuilder());
      } catch (BatonException | StoppedException error) {
        // What lasts shows where the lease is watched, or when the result is submitted.
        Threads.LOG.log(Level.DEBUG, "a heartbeat of " + id + " failed: " + error.getMessage());
      }
      renewLater();
    });
  }

  /** A cancel shows here at once, where the next heartbeat may be far off. */
  private void watch() {
    // The agent's token may expire during the work, and the lease's then shows the end as an error.
    for (Connection reader : List.of(agent, holder)) {
      try (Stream<HandoffEvent> events = reader.events(id, delivery.getHandoff().getLastSequence())) {
        events.takeWhile(HeldLease::keepsLease)
            .filter(event -> event.getReason() == EventReason.EVENT_REASON_DELEGATED)
            .forEach(event -> hasDelegated.set());
        ended.set();
      } catch (StoppedException over) {
        return;
      } catch (BatonException error) {
        if (error.is("LEASE_LOST")) {
          ended.set();
        } else if (reader == holder) {
          Threads.LOG.log(Level.WARNING, "the lease of " + id + " cannot be watched: " + error.getMessage());
        }
      }
    }
  }

  /** An event, such as an approval, can come between the offer and its acceptance. */
  private static boolean keepsLease(HandoffEvent event) {
    return event.getState() == HandoffState.HANDOFF_STATE_OFFERED || event.getState() == HandoffState.HANDOFF_STATE_WORKING;
  }
}
