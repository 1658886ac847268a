package dev.baton.conformance;

import dev.baton.client.BatonClient;
import dev.baton.client.Worker;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;

/** The conformance program for Java. tests/conformance/README.md says what it does. */
public final class Main {
  private static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);

  private Main() {}

  public static void main(String[] arguments) throws Exception {
    try (BatonClient client = BatonClient.fromEnv()) {
      if (arguments[0].equals("work")) {
        Worker.of(client, Order.class, (order, job) -> Scenarios.handle(order, job).stamped())
            .concurrency(Integer.parseInt(arguments[1]))
            .lease(Duration.ofSeconds(Long.parseLong(arguments[2])))
            .grace(Duration.ofSeconds(Long.parseLong(arguments[3])))
            .run();
      } else {
        Senders.run(client, arguments);
      }
    }
  }

  static void say(String line) {
    OUT.println(line);
  }
}
