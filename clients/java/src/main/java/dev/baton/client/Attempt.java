package dev.baton.client;

import dev.baton.v1.Handoff;
import dev.baton.v1.HandoffState;
import dev.baton.v1.Refusal;
import dev.baton.v1.ReleaseHandoffRequest;
import dev.baton.v1.ResultPacket;
import dev.baton.v1.ResultStatus;
import dev.baton.v1.SubmitResultRequest;
import dev.baton.v1.SubmitResultResponse;
import dev.baton.v1.TaskFailure;
import dev.baton.v1.WaitFor;
import java.io.StringWriter;
import java.io.UncheckedIOException;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;

/** One lease's work: runs the handler, and hands in what it gave or gives the work back. */
final class Attempt {
  /** Work that came straight back would fill its history, and the server takes no more than a century. */
  private static final Duration SHORTEST_PAUSE = Duration.ofMillis(100);

  private static final Duration LONGEST_PAUSE = Duration.ofDays(100 * 365);

  private record Outcome(Object output, Throwable error) {}

  private static final Outcome OVERDUE = new Outcome(null, new StoppedException());

  private final HeldLease lease;
  private final Intake.Plan plan;
  private final Notes notes;
  private final Handoff handoff;
  private final boolean isAtMostOnce;

  Attempt(HeldLease lease, Intake.Plan plan) {
    this.lease = lease;
    this.plan = plan;
    notes = new Notes(lease);
    handoff = lease.delivery.getHandoff();
    isAtMostOnce = lease.delivery.getEnvelope().getDelivery().getRetry().getAtMostOnce();
  }

  void run() {
    Run.Checkpoint checkpoint = new Run.Checkpoint(handoff.getCheckpointJson(), handoff.getCheckpointCount());
    Refusal refusal = null;
    while (!lease.workerStop.isSet()) {
      Run run = new Run(lease, notes, refusal, checkpoint);
      Outcome outcome = outcomeOf(run);
      unlessOverdue(() -> notes.send(true));
      refusal = lease.ended.isSet() ? null : handIn(run, outcome);
      if (refusal == null) {
        return;
      }
      if (isAtMostOnce) {
        fail(new TaskException("result_refused", refusal.getRepairText()));
        return;
      }
      checkpoint = run.checkpoint.get();
    }
    release(ReleaseHandoffRequest.newBuilder());
  }

  private Outcome outcomeOf(Run run) {
    CompletableFuture<Outcome> outcome = new CompletableFuture<>();
    Runnable startGrace = () -> Threads.after(plan.grace(), () -> outcome.complete(OVERDUE));
    List<Runnable> forget = List.of(lease.workerStop.onSet(startGrace), lease.ended.onSet(startGrace));
    Threads.POOL.execute(Traces.contextOf(handoff.getTrace()).wrap(() -> {
      outcome.complete(handle(run));
    }));
    try {
      return outcome.join();
    } finally {
      forget.forEach(Runnable::run);
      run.stop.set();
    }
  }

  private Outcome handle(Run run) {
    // The thread goes back to a pool, so a late stop must not reach it.
    AtomicReference<Thread> thread = new AtomicReference<>(Thread.currentThread());
    run.stop.onSet(() -> {
      synchronized (thread) {
        Optional.ofNullable(thread.get()).ifPresent(Thread::interrupt);
      }
    });
    try {
      Object payload = Json.read(Run.payloadOf(lease.delivery), plan.payload(), run.origin);
      return new Outcome(plan.handler().handle(payload, new Job(run)), null);
    } catch (Throwable error) {
      return new Outcome(null, error);
    } finally {
      synchronized (thread) {
        thread.set(null);
      }
    }
  }

  /** Gives the refusal if the output is to be repaired, and otherwise null. */
  private Refusal handIn(Run run, Outcome outcome) {
    Throwable error = outcome.error();
    Run.Ending ending = run.ending.get();
    if (ending == null && error instanceof NeedsInputException asked && isOwnChild(asked.status())) {
      ending = new Run.Wait(WaitFor.WAIT_FOR_ANSWER);
    }
    if (ending != null && isAtMostOnce && (outcome == OVERDUE || run.hasUnsavedToolCall())) {
      fail(new TaskException("cannot_wait", "the work is at most once, and a wait would repeat a tool call outside `once`"));
    } else if (ending instanceof Run.Wait wait) {
      release(ReleaseHandoffRequest.newBuilder().setWaitFor(wait.waitFor()));
    } else if (ending instanceof Run.Question question) {
      ResultPacket.Builder asking = ResultPacket.newBuilder().setStatus(ResultStatus.RESULT_STATUS_NEEDS_INPUT);
      submit(SubmitResultRequest.newBuilder().setResult(asking.setQuestion(question.text()).setQuestionKey(question.key())));
    } else if (error == null) {
      return submitOutput(run, outcome.output());
    } else if (error instanceof TaskException task && task.pause != null) {
      Duration pause = Collections.min(List.of(LONGEST_PAUSE, Collections.max(List.of(SHORTEST_PAUSE, task.pause))));
      release(ReleaseHandoffRequest.newBuilder().setNote(lease.secrets.message(task.getMessage())).setRetryAfter(Protos.of(pause)));
    } else if (lease.workerStop.isSet() && !(error instanceof TaskException)) {
      // Libraries report an interruption with exceptions of every kind.
      giveBack();
    } else {
      fail(TaskException.of(error), error);
    }
    return null;
  }

  private boolean isOwnChild(Handoff child) {
    return child.getParentId().equals(lease.id) && !handoff.getIsReview();
  }

  private Refusal submitOutput(Run run, Object output) {
    SubmitResultRequest.Builder request = SubmitResultRequest.newBuilder();
    try {
      unlessOverdue(() -> {
        String json = run.stored(output);
        Uploads.store(lease.holder, run.attached);
        // A string may be the value, or a model's text that holds it.
        if (output instanceof String text) {
          request.setRawText(text).setTextMayBeValue(true);
        } else {
          request.getResultBuilder().setOutputJson(json);
        }
      });
    } catch (BatonException | UncheckedIOException cause) {
      return notTaken(cause);
    }
    run.attached.forEach(file -> request.addFiles(file.stored));
    return submit(request);
  }

  private Refusal submit(SubmitResultRequest.Builder request) {
    try {
      SubmitResultResponse response = lease.submit(request.setRestartsForRepair(!isAtMostOnce));
      return response.hasRefusal() && response.getState() == HandoffState.HANDOFF_STATE_WORKING ? response.getRefusal() : null;
    } catch (InvalidRequestException refused) {
      return notTaken(refused);
    }
  }

  private Refusal notTaken(RuntimeException cause) {
    fail(TaskException.permanent("result_not_taken", "the result cannot be stored: " + cause.getMessage()));
    return null;
  }

  /** A stopping worker abandons the lease if calls under it take too long. */
  private void unlessOverdue(Runnable calls) {
    lease.untilOverdue(overdue -> {
      Runnable forget = overdue.onSet(lease.ended::set);
      try {
        calls.run();
        return null;
      } finally {
        forget.run();
      }
    });
  }

  private void giveBack() {
    if (isAtMostOnce) {
      fail(new TaskException("worker_stopped", "the worker was stopped during the work"));
    } else {
      release(ReleaseHandoffRequest.newBuilder().setNote("the worker was stopped"));
    }
  }

  private void release(ReleaseHandoffRequest.Builder request) {
    try {
      lease.release(request);
    } catch (InvalidRequestException refused) {
      fail(TaskException.permanent("cannot_wait", refused.getMessage()));
    }
  }

  private void fail(TaskException error) {
    fail(error, error);
  }

  private void fail(TaskException error, Throwable thrown) {
    TaskFailure.Builder failure =
        TaskFailure.newBuilder().setCode(lease.secrets.redact(error.code)).setMessage(lease.secrets.message(error.getMessage()));
    Optional.ofNullable(error.retryable).ifPresent(failure::setRetryable);
    // The logger gets text and not the exception, whose messages may hold a token.
    StringWriter trace = new StringWriter();
    thrown.printStackTrace(new java.io.PrintWriter(trace));
    String cause = thrown == error ? failure.getCode() + ": " + failure.getMessage() : lease.secrets.redact(trace.toString());
    Threads.LOG.log(Level.WARNING, "an attempt at " + lease.id + " failed: " + cause);
    ResultPacket.Builder packet = ResultPacket.newBuilder().setStatus(ResultStatus.RESULT_STATUS_FAILED).setFailure(failure);
    lease.submit(SubmitResultRequest.newBuilder().setResult(packet));
  }
}
