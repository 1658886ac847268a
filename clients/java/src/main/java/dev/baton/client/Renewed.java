package dev.baton.client;

import java.io.IOException;
import java.lang.System.Logger.Level;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.function.Function;

/** A value that is made from files, and made anew when they change. It keeps the last good one. */
final class Renewed<T> {
  private static final Duration FRESH_FOR = Duration.ofSeconds(1);
  /** A client that is made between the writes of a certificate and of its key waits for the second. */
  private static final Duration TIME_FOR_RENEWAL = Duration.ofSeconds(1);

  private static final Duration PAUSE = Duration.ofMillis(50);

  private final List<Path> paths;
  private final Function<Map<Path, String>, T> make;
  private final Consumer<T> retire;
  private Map<Path, String> texts;
  private T value;
  private long readAt = System.nanoTime();

  Renewed(List<Path> paths, Function<Map<Path, String>, T> make, Consumer<T> retire) {
    this.paths = paths;
    this.make = make;
    this.retire = retire;
    for (long start = System.nanoTime(); value == null; ) {
      boolean isLast = Threads.since(start).compareTo(TIME_FOR_RENEWAL) >= 0;
      texts = read();
      try {
        value = make.apply(texts);
      } catch (BatonException unusable) {
        if (isLast || !canBeReread() || Thread.currentThread().isInterrupted()) {
          throw unusable;
        }
        LockSupport.parkNanos(PAUSE.toNanos());
      }
    }
  }

  synchronized T get() {
    return Threads.since(readAt).compareTo(FRESH_FOR) < 0 ? value : fresh();
  }

  synchronized T fresh() {
    readAt = System.nanoTime();
    try {
      Map<Path, String> now = canBeReread() ? read() : texts;
      if (!now.equals(texts)) {
        T old = value;
        value = make.apply(now);
        texts = now;
        retire.accept(old);
      }
    } catch (BatonException halfWritten) {
      Threads.LOG.log(Level.DEBUG, "keeping the last credentials: " + halfWritten.getMessage());
    }
    return value;
  }

  /** A second read of a pipe would block. */
  private boolean canBeReread() {
    return !paths.isEmpty() && paths.stream().allMatch(Files::isRegularFile);
  }

  private Map<Path, String> read() {
    Map<Path, String> read = new HashMap<>();
    for (Path path : paths) {
      try {
        read.put(path, Files.readString(path).replace("\ufeff", "").strip());
      } catch (IOException cause) {
        throw Failures.invalid("cannot read " + path + ": " + cause.getClass().getSimpleName());
      }
    }
    return read;
  }
}
