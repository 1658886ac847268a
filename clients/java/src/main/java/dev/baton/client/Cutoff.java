package dev.baton.client;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;

/** What ends a wait early, with a {@link StoppedException}. */
record Cutoff(Signal signal, boolean heedsInterrupts) {
  static Cutoff only(Signal signal) {
    return new Cutoff(signal, false);
  }

  void check() {
    if (signal.isSet() || (heedsInterrupts && Thread.currentThread().isInterrupted())) {
      throw new StoppedException();
    }
  }

  void sleep(Duration time) {
    await(new CompletableFuture<>(), time);
  }

  /** Says whether it was woken in time. */
  boolean await(CompletableFuture<Boolean> woken, Duration timeout) {
    Runnable forget = signal.onSet(() -> woken.cancel(false));
    woken.completeOnTimeout(false, TimeUnit.NANOSECONDS.convert(timeout), TimeUnit.NANOSECONDS);
    try {
      return heedsInterrupts ? woken.get() : woken.join();
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      throw new StoppedException();
    } catch (ExecutionException | java.util.concurrent.CancellationException cut) {
      throw new StoppedException();
    } finally {
      forget.run();
      woken.cancel(false);
    }
  }
}
