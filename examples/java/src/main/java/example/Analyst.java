package example;

import dev.baton.client.BatonClient;
import dev.baton.client.Worker;
import java.util.List;

/** Counts the errors in a log. */
public class Analyst {
  record Log(List<String> lines) {}

  record Count(long errors) {}

  public static void main(String[] arguments) {
    Worker.of(BatonClient.fromEnv(), Log.class, (log, job) -> {
      job.progress("reading " + log.lines().size() + " lines");
      return new Count(log.lines().stream().filter(line -> line.contains("ERROR")).count());
    }).concurrency(4).run();
  }
}
