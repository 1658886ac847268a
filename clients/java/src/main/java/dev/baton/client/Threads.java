package dev.baton.client;

import java.time.Duration;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** The threads that all clients share. They are daemons, so a stuck handler cannot keep a process alive. */
final class Threads {
  /** It has no bound, so a heartbeat never queues behind a handler. */
  static final ExecutorService POOL = Executors.newCachedThreadPool(Threads::daemon);

  static final System.Logger LOG = System.getLogger("dev.baton.client");
  private static final ScheduledThreadPoolExecutor CLOCK = new ScheduledThreadPoolExecutor(1, Threads::daemon);

  static {
    CLOCK.setRemoveOnCancelPolicy(true);
  }

  private Threads() {}

  static Future<?> after(Duration delay, Runnable task) {
    return CLOCK.schedule(() -> POOL.execute(task), TimeUnit.NANOSECONDS.convert(delay), TimeUnit.NANOSECONDS);
  }

  static Duration since(long nanoTime) {
    return Duration.ofNanos(System.nanoTime() - nanoTime);
  }

  private static Thread daemon(Runnable task) {
    Thread thread = new Thread(task, "baton");
    thread.setDaemon(true);
    return thread;
  }
}
