package dev.baton.conformance;

import dev.baton.client.BatonFile;
import dev.baton.client.DeniedException;
import dev.baton.client.Handle;
import dev.baton.client.Job;
import dev.baton.client.MayHaveRunException;
import dev.baton.client.TaskException;
import dev.baton.v1.Usage;
import io.opentelemetry.api.trace.Span;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** What the worker does for each case. */
final class Scenarios {
  private Scenarios() {}

  static Order handle(Order order, Job job) throws IOException, InterruptedException {
    Order plain = order.forwardedTo(List.of());
    return switch (order.scenario()) {
      case "hold" -> order.withText(hold(order, job.attempt()));
      case "repair" -> order.withText(job.refusal().isPresent() ? "repaired" : "wrong");
      case "report" -> {
        job.progress("half", 0.5);
        List.of("a", "b", "c").forEach(job::stream);
        Usage usage = Usage.newBuilder().setInputTokens(10).setOutputTokens(5).setCostMicros(7).build();
        job.addUsage("tiny", usage, "reply-1");
        job.addUsage("tiny", usage, "reply-1");
        yield order.withText(Span.current().getSpanContext().getTraceId());
      }
      case "resume" -> {
        Optional<Integer> found = job.restore(Integer.class);
        if (found.isEmpty()) {
          job.checkpoint(1);
        }
        yield order.withText(found.isPresent() ? found.get() : hold(order, 0));
      }
      case "delegate" ->
          job.handOff(order.to().get(0), order.forwardedTo(order.to().subList(1, order.to().size()))).send(Order.class);
      case "gather" -> {
        Handle<Order> child = job.handOff(order.to().get(0), plain).start(Order.class);
        job.waitForChildren();
        yield child.result();
      }
      case "pipeline" -> {
        String draft = job.once("draft", String.class, () -> {
          Main.say("drafting");
          return System.getenv().getOrDefault("BATON_BUILD", "");
        });
        job.handOff(order.to().get(0), plain).send(Order.class);
        job.handOff(order.to().get(0), plain).send(Order.class);
        yield order.withText(hold(order, draft + "/" + job.ask("Which region?")));
      }
      case "charge" -> {
        try {
          yield order.withText(job.atMostOnce("charge", String.class, () -> hold(order, "charged")));
        } catch (MayHaveRunException unknown) {
          yield order.withText("may have run");
        }
      }
      case "tool", "tool_later" -> order.withText(pay(order, job));
      case "limited" -> {
        if (Files.exists(Path.of(order.text()))) {
          yield order;
        }
        Files.createFile(Path.of(order.text()));
        throw TaskException.retryAfter(Duration.ofMillis(200), "429");
      }
      case "file" -> {
        String upper = new String(order.file().readAllBytes(), StandardCharsets.UTF_8).toUpperCase(java.util.Locale.ROOT);
        job.attach(BatonFile.of("note.txt", "noted".getBytes(StandardCharsets.UTF_8)));
        yield order.withFile(BatonFile.of("upper.txt", upper.getBytes(StandardCharsets.UTF_8))).withText(job.files().size());
      }
      case "leak" -> {
        job.progress(job.leaseToken());
        yield order.withText(job.leaseToken());
      }
      case "refuse" -> throw TaskException.permanent("out_of_stock", "none left");
      case "throw" -> throw new IOException("boom");
      case "panic" -> throw new OutOfMemoryError("boom");
      default -> order;
    };
  }

  private static String pay(Order order, Job job) {
    try {
      if (order.scenario().equals("tool")) {
        job.authorize("pay", Map.of("amount", order.amount()));
      } else {
        job.authorizeOrRelease("pay", Map.of("amount", order.amount()));
      }
      return "allowed";
    } catch (DeniedException denial) {
      return denial.reason();
    }
  }

  private static <T> T hold(Order order, T afterwards) throws InterruptedException {
    Main.say("holding");
    try {
      while (!Files.exists(Path.of(order.text()))) {
        Thread.sleep(100);
      }
      return afterwards;
    } catch (InterruptedException stopped) {
      Main.say("stopped");
      throw stopped;
    }
  }
}
