package dev.baton.client;

import io.grpc.StatusRuntimeException;
import java.time.Duration;
import java.util.concurrent.ThreadLocalRandom;

/** When to repeat one call, and how long to pause first. */
final class Retries {
  private static final long FIRST_PAUSE_MS = 20;
  private static final long LONGEST_PAUSE_MS = 2000;
  /** For an address that has never answered as Baton. */
  private static final Duration PATIENCE_WITH_STRANGERS = Duration.ofSeconds(2);

  private final Connection connection;
  private long pauseMs = FIRST_PAUSE_MS;
  private Long failingSince;

  Retries(Connection connection) {
    this.connection = connection;
  }

  void succeeded() {
    connection.link().hasAnswered = true;
    pauseMs = FIRST_PAUSE_MS;
    failingSince = null;
  }

  /** Pauses if the call is worth repeating, and otherwise throws its error. */
  void pauseAfter(StatusRuntimeException failed, Exchange<?, ?> exchange, boolean wasWaiting) {
    Link link = connection.link();
    Failures.Failure failure = Failures.read(failed, link.address);
    BatonException error = failure.error();
    if (failure.isFromBaton()) {
      link.hasAnswered = true;
    }
    if (error.is("UNAUTHENTICATED") && connection.caller().hasOtherTokenThan(exchange.token)) {
      return;
    }
    if (!(error instanceof UnavailableException)) {
      throw error;
    }
    link.reconnect();
    if (wasWaiting && !failure.isFromBaton() && exchange.mayHaveIdled()) {
      failingSince = null;
      return;
    }
    Duration pause = failure.retryAfter().plusMillis(ThreadLocalRandom.current().nextLong(pauseMs / 2, pauseMs));
    pauseMs = Math.min(LONGEST_PAUSE_MS, pauseMs * 2);
    if (failingSince == null) {
      failingSince = System.nanoTime();
    }
    Duration spent = Threads.since(failingSince).plus(pause);
    if (spent.compareTo(connection.patience()) >= 0 || (!link.hasAnswered && spent.compareTo(PATIENCE_WITH_STRANGERS) >= 0)) {
      throw error;
    }
    connection.cutoff().sleep(pause);
  }
}
