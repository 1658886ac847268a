package example;

import dev.baton.client.BatonClient;
import example.Analyst.Count;
import example.Analyst.Log;
import java.util.List;

/** Has the agent {@code analyst} count the errors in a log. */
public class Sender {
  public static void main(String[] arguments) {
    Log log = new Log(List.of("ERROR disk full", "retrying", "ERROR disk full"));
    try (BatonClient client = BatonClient.fromEnv()) {
      Count count = client.handOff("analyst", log).goal("Count the errors").send(Count.class);
      System.out.println(count.errors());
    }
  }
}
