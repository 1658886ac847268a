package dev.baton.client;

import java.time.Duration;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;

/** Something that happens once, such as a stop. */
final class Signal {
  private final Set<Runnable> listeners = new LinkedHashSet<>();
  private volatile boolean isSet;

  boolean isSet() {
    return isSet;
  }

  void set() {
    List<Runnable> waiting;
    synchronized (listeners) {
      isSet = true;
      waiting = List.copyOf(listeners);
      listeners.clear();
    }
    waiting.forEach(Runnable::run);
  }

  /** Gives what takes the listener off again. */
  Runnable onSet(Runnable listener) {
    synchronized (listeners) {
      if (!isSet) {
        listeners.add(listener);
        return () -> forget(listener);
      }
    }
    listener.run();
    return () -> {};
  }

  /** A signal that is also set by this one. */
  Signal child() {
    Signal child = new Signal();
    child.onSet(onSet(child::set));
    return child;
  }

  /** Runs a task after a delay, unless this is set first. */
  void unlessSetWithin(Duration delay, Runnable task) {
    CompletableFuture<Runnable> forget = new CompletableFuture<>();
    Future<?> timer = Threads.after(delay, () -> {
      forget.join().run();
      task.run();
    });
    forget.complete(onSet(() -> timer.cancel(false)));
  }

  private void forget(Runnable listener) {
    synchronized (listeners) {
      listeners.remove(listener);
    }
  }
}
