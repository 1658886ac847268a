package dev.baton.client;

import dev.baton.v1.Acceptance;
import dev.baton.v1.AcknowledgeHandoffRequest;
import dev.baton.v1.AcknowledgeHandoffResponse;
import dev.baton.v1.Acknowledgment;
import dev.baton.v1.Delivery;
import dev.baton.v1.HandoffServiceGrpc;
import dev.baton.v1.ReceiveHandoffRequest;
import dev.baton.v1.ReceiveHandoffResponse;
import dev.baton.v1.RejectionReason;
import java.lang.System.Logger.Level;
import java.lang.reflect.Type;
import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;

/** Takes work for an agent and fills its slots, until it is told to stop. */
final class Intake {
  /** What a worker does with each offer. */
  record Plan(Type payload, Worker.Handler<Object> handler, ReceiveHandoffRequest terms, Duration grace) {}

  private static final Duration PATIENCE = Duration.ofSeconds(10);
  /** How long a result's reply may wait for the next offer. */
  private static final Duration NEXT_WAIT = Duration.ofMillis(200);

  private final Connection agent;
  private final Plan plan;
  private final Signal stop;

  Intake(Connection agent, Plan plan, Signal stop) {
    this.agent = agent.withPatience(PATIENCE);
    this.plan = plan;
    this.stop = stop;
  }

  /** The future is done once every slot has ended. */
  CompletableFuture<Void> start(int slots) {
    // No more work is taken once this is set. What is under way goes on, unless the worker stops too.
    Signal closing = stop.child();
    CompletableFuture<?>[] running = new CompletableFuture<?>[slots];
    for (int slot = 0; slot < slots; slot++) {
      running[slot] = CompletableFuture.runAsync(() -> fillSlot("", closing), Threads.POOL)
          .whenComplete((nothing, error) -> closing.set());
    }
    return CompletableFuture.allOf(running);
  }

  /** With an ancestor, the slot is lent to work that its holder may be waiting for. */
  private void fillSlot(String ancestorId, Signal closing) {
    boolean isLent = !ancestorId.isEmpty();
    ReceiveHandoffRequest terms = plan.terms().toBuilder().setAncestorId(ancestorId).setIncludeDeeper(isLent).build();
    Optional<ReceiveHandoffRequest> next = Optional.of(terms.toBuilder().setWait(Protos.of(NEXT_WAIT)).build());
    Delivery inHand = null;
    while (inHand != null || !closing.isSet()) {
      Delivery offer;
      try {
        offer = inHand == null ? nextOffer(terms, closing) : inHand;
      } catch (StoppedException stopped) {
        return;
      } catch (BatonException error) {
        // A lent slot is refused once its ancestor has ended.
        if (isLent) {
          return;
        }
        throw error;
      }
      inHand = null;
      Optional<Delivery> accepted = answer(offer, closing.isSet() || stop.isSet());
      if (accepted.isPresent()) {
        HeldLease lease = new HeldLease(agent, accepted.get(), stop, () -> isLent || closing.isSet() ? Optional.empty() : next);
        workOn(lease);
        inHand = lease.nextOffer;
      }
    }
  }

  private void workOn(HeldLease lease) {
    Signal isOver = stop.child();
    AtomicReference<CompletableFuture<Void>> lent = new AtomicReference<>(CompletableFuture.completedFuture(null));
    lease.hasDelegated.onSet(() -> lent.set(CompletableFuture.runAsync(() -> fillSlot(lease.id, isOver), Threads.POOL)));
    lease.keep();
    try {
      new Attempt(lease, plan).run();
    } catch (RuntimeException | StackOverflowError error) {
      // What concerns more than this handoff shows at the next receive.
      Threads.LOG.log(Level.WARNING, "the work on " + lease.id + " was abandoned: " + lease.secrets.message(error.toString()));
    } finally {
      lease.ended.set();
      isOver.set();
    }
    lent.get().join();
  }

  /** Work is offered first and accepted after, so that a delivery which is lost costs no attempt. */
  private Delivery nextOffer(ReceiveHandoffRequest terms, Signal closing) {
    Connection receiver = agent.until(closing);
    while (true) {
      try {
        ReceiveHandoffResponse response = receiver.callAndWait(HandoffServiceGrpc.getReceiveHandoffMethod(), terms);
        if (response.hasDelivery()) {
          return response.getDelivery();
        }
      } catch (BatonException error) {
        boolean awaitsRenewal = error.is("UNAUTHENTICATED") && agent.caller().hasTokenFile();
        if (!awaitsRenewal && !(error instanceof UnavailableException)) {
          throw error;
        }
        Threads.LOG.log(Level.INFO, "still trying: " + error.getMessage());
        receiver.cutoff().sleep(Duration.ofSeconds(1));
      }
    }
  }

  /** Empty if the offer was rejected, or has lapsed. */
  private Optional<Delivery> answer(Delivery offer, boolean isClosing) {
    Acknowledgment.Builder answer = Acknowledgment.newBuilder().setAccept(Acceptance.getDefaultInstance());
    if (isClosing) {
      answer.getRejectBuilder().setReason(RejectionReason.REJECTION_REASON_BUSY).setMessage("the worker was stopped");
    } else {
      objectionTo(offer).ifPresent(
          cause -> answer.getRejectBuilder().setReason(RejectionReason.REJECTION_REASON_INVALID_PAYLOAD).setMessage(cause));
    }
    Signal overdue = new Signal();
    overdue.unlessSetWithin(isClosing ? Duration.ofSeconds(1) : PATIENCE.plus(Exchange.SILENCE), overdue::set);
    try {
      AcknowledgeHandoffResponse response = agent.withToken(offer.getLease().getToken()).until(overdue).call(
          HandoffServiceGrpc.getAcknowledgeHandoffMethod(),
          AcknowledgeHandoffRequest.newBuilder().setAcknowledgment(answer).build());
      Delivery.Builder delivery = offer.toBuilder();
      delivery.setLease(response.getLease().toBuilder().setUserToken(offer.getLease().getUserToken()));
      delivery.getHandoffBuilder().setAttempt(response.getAttempt());
      return response.hasLease() ? Optional.of(delivery.build()) : Optional.empty();
    } catch (UnavailableException | NotFoundException | ConflictException | StoppedException lapsed) {
      return Optional.empty();
    } finally {
      overdue.set();
    }
  }

  private Optional<String> objectionTo(Delivery offer) {
    try {
      Json.read(Run.payloadOf(offer), plan.payload(), new Origin(agent, offer.getHandoff().getId()));
      return Optional.empty();
    } catch (RuntimeException | AssertionError | LinkageError | StackOverflowError misfit) {
      String cause = misfit instanceof OutputException ? misfit.getMessage() : misfit.toString();
      return Optional.of(new Secrets(offer.getLease()).message(cause));
    }
  }
}
