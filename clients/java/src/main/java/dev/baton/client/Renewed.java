package dev.baton.client;

import java.io.IOException;
import java.lang.System.Logger.Level;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Function;

/** A value that is made from files, and made anew when they change. It keeps the last good one. */
final class Renewed<T> {
  private static final Duration FRESH_FOR = Duration.ofSeconds(1);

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
    texts = read();
    value = make.apply(texts);
  }

  synchronized T get() {
    return Threads.since(readAt).compareTo(FRESH_FOR) < 0 ? value : fresh();
  }

  synchronized T fresh() {
    readAt = System.nanoTime();
    try {
      Map<Path, String> now = read();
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
