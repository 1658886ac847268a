package dev.baton.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.baton.client.testing.PrivateServer;
import dev.baton.v1.EventReason;
import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

@Timeout(90)
// A worker is only named so that it is closed.
@SuppressWarnings("try")
class WorkerTest {
  @Test
  void aHandlerAnswers() throws IOException {
    try (PrivateServer server = PrivateServer.start();
        Worker worker = Worker.of(server.client("greeter"), String.class, (name, job) -> "Hello, " + name).start()) {
      assertEquals("Hello, Ada", server.client("tester").handOff("greeter", "Ada").send(String.class));
    }
  }

  @Test
  void aChildsQuestionIsPassedUp() throws IOException {
    Worker.Handler<Integer> descend =
        (depth, job) -> depth == 0 ? job.ask("Which region?") : job.handOff("planner", depth - 1).send(String.class);
    try (PrivateServer server = PrivateServer.start("--max-wait", "2s");
        Worker worker = Worker.of(server.client("planner"), Integer.class, descend).start()) {
      Handle<String> handle = server.client("tester").handOff("planner", 1).start(String.class);
      assertTrue(assertThrows(NeedsInputException.class, handle::result).question().contains("Which region?"));
      handle.answer("Europe");
      assertEquals("Europe", handle.result());
    }
  }

  @Test
  void aSideEffectRunsAgainOnlyIfItSaysThatItDidNothing() throws IOException {
    Worker.Handler<Boolean> charge = (saysSo, job) -> {
      try {
        return job.atMostOnce("charge", String.class, () -> {
          if (job.attempt() == 1) {
            throw saysSo ? TaskException.retryable("busy", "try again") : new IllegalStateException("timed out");
          }
          return "charged";
        });
      } catch (MayHaveRunException unknown) {
        return "may have run";
      }
    };
    try (PrivateServer server = PrivateServer.start();
        Worker worker = Worker.of(server.client("cashier"), Boolean.class, charge).start()) {
      assertEquals("charged", server.client("tester").handOff("cashier", true).send(String.class));
      assertEquals("may have run", server.client("tester").handOff("cashier", false).send(String.class));
    }
  }

  @Test
  void aHandlerThatIgnoresItsStopIsLeftBehind() throws IOException {
    CompletableFuture<Void> begun = new CompletableFuture<>();
    CompletableFuture<String> freed = new CompletableFuture<>();
    Worker.Handler<Integer> stuck = (payload, job) -> {
      begun.complete(null);
      return freed.join();
    };
    try (PrivateServer server = PrivateServer.start()) {
      Handle<String> handle;
      try (Worker worker = Worker.of(server.client("mule"), Integer.class, stuck).grace(Duration.ZERO).start()) {
        handle = server.client("tester").handOff("mule", 1).start(String.class);
        begun.join();
      }
      assertEquals(EventReason.EVENT_REASON_RELEASED, handle.status().getReason());
    } finally {
      freed.complete("late");
    }
  }
}
