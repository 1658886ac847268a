package dev.baton.client;

import dev.baton.v1.BeginOnceRequest;
import dev.baton.v1.FinishOnceRequest;
import dev.baton.v1.HandoffServiceGrpc;
import java.io.UncheckedIOException;
import java.lang.System.Logger.Level;
import java.lang.reflect.Type;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Stream;

/** Runs work unless its result is saved, and saves it. Keys are counted within it, because a later run skips it. */
final class Once {
  private static final ThreadLocal<Once> CURRENT = new ThreadLocal<>();

  volatile boolean isSaved;
  boolean hasToolCall;
  /** A tool call in it was denied, or had to wait. */
  boolean wasHeldBack;

  private final Run run;
  private final String name;
  private final boolean isAtMostOnce;
  private final Once outer = CURRENT.get();
  /** What has come out of an inner one says nothing of what the code around that did. */
  private final Set<Throwable> innerErrors = Collections.newSetFromMap(new IdentityHashMap<>());

  Once(Run run, String name, boolean isAtMostOnce) {
    this.run = run;
    this.name = name;
    this.isAtMostOnce = isAtMostOnce;
  }

  /** Those that this thread is in, from the innermost. */
  static List<Once> all() {
    return Stream.iterate(CURRENT.get(), Objects::nonNull, once -> once.outer).toList();
  }

  static String currentName() {
    return CURRENT.get() == null ? "" : CURRENT.get().name;
  }

  <T, E extends Exception> T get(Type type, Job.Work<T, E> work) throws E {
    run.throwIfStopped();
    BeginOnceRequest begin = BeginOnceRequest.newBuilder().setName(name).setAtMostOnce(isAtMostOnce).build();
    String json = run.lease.record(HandoffServiceGrpc.getBeginOnceMethod(), begin).getValueJson();
    if (json.isEmpty()) {
      json = runAndSave(work);
    }
    try {
      // Every run reads the saved text, so that all see the same value.
      return Json.read(json, type, run.origin);
    } catch (OutputException cause) {
      throw TaskException.permanent("result_not_read", "the result of " + name + " cannot be read: " + cause.getMessage());
    }
  }

  private <T, E extends Exception> String runAndSave(Job.Work<T, E> work) throws E {
    CURRENT.set(this);
    try {
      return save(work.run());
    } catch (Exception | Error error) {
      if (!isAtMostOnce || didNothing(error)) {
        withdraw();
      }
      all().forEach(once -> once.innerErrors.add(error));
      throw error;
    } finally {
      CURRENT.set(outer);
    }
  }

  private String save(Object value) {
    try {
      String json = run.stored(value);
      finish(FinishOnceRequest.newBuilder().setValueJson(json));
      isSaved = true;
      return json;
    } catch (BatonException | UncheckedIOException cause) {
      throw TaskException.permanent("result_not_saved", "the result of " + name + " cannot be saved: " + cause.getMessage());
    }
  }

  private void withdraw() {
    try {
      finish(FinishOnceRequest.newBuilder().setWithdraw(true));
    } catch (BatonException | StoppedException error) {
      // The work's own error says more than this one.
      Threads.LOG.log(Level.DEBUG, name + " was not withdrawn: " + error.getMessage());
    }
  }

  private void finish(FinishOnceRequest.Builder request) {
    run.lease.record(HandoffServiceGrpc.getFinishOnceMethod(), request.setName(name).build());
  }

  private boolean didNothing(Throwable error) {
    if (error instanceof TaskException task) {
      return !innerErrors.contains(task) && (task.pause != null || Boolean.TRUE.equals(task.retryable));
    }
    return wasHeldBack && !hasToolCall && (error instanceof DeniedException || error instanceof StoppedException);
  }
}
