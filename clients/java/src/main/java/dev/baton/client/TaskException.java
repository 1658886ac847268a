package dev.baton.client;

import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Thrown by a handler to say how its attempt ends. */
public final class TaskException extends RuntimeException {
  private static final long serialVersionUID = 1;

  final String code;
  /** Null where the handler does not say. */
  final Boolean retryable;
  /** Null for a failure. */
  final Duration pause;

  /** A failure with a short code for programs, and a message for people and the next attempt. */
  public TaskException(String code, String message) {
    this(code, message, null, null);
  }

  private TaskException(String code, String message, Boolean retryable, Duration pause) {
    super(Objects.requireNonNull(message, "message"));
    this.code = Objects.requireNonNull(code, "code");
    this.retryable = retryable;
    this.pause = pause;
  }

  /** A failure that another attempt would not mend. */
  public static TaskException permanent(String code, String message) {
    return new TaskException(code, message, false, null);
  }

  /** A failure before anything was done, so that even a side effect may be tried again. */
  public static TaskException retryable(String code, String message) {
    return new TaskException(code, message, true, null);
  }

  /** For a provider's limit. Nothing fails: the work is given back, and the agent gets none for that long. */
  public static TaskException retryAfter(Duration pause, String message) {
    return new TaskException("retry_after", message, null, Objects.requireNonNull(pause, "pause"));
  }

  static TaskException of(Throwable error) {
    if (error instanceof TaskException task) {
      return task;
    }
    List<Throwable> causes = Stream.iterate(error, Objects::nonNull, Throwable::getCause).limit(8).toList();
    String message = causes.stream().map(Throwable::toString).collect(Collectors.joining(": "));
    Set<String> lasting = Set.of("IDEMPOTENCY_KEY_REUSED", "RESULT_DOES_NOT_FIT", "MAY_HAVE_RUN", "APPROVAL_USED");
    boolean isLasting = error instanceof BatonException baton && lasting.contains(baton.reason());
    return isLasting ? permanent("error", message) : new TaskException("error", message);
  }
}
