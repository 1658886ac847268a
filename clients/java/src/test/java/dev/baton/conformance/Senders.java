package dev.baton.conformance;

import com.fasterxml.jackson.databind.ObjectMapper;
import dev.baton.client.BatonClient;
import dev.baton.client.BatonException;
import dev.baton.client.BatonFile;
import dev.baton.client.CanceledException;
import dev.baton.client.ConflictException;
import dev.baton.client.DeniedException;
import dev.baton.client.FailedException;
import dev.baton.client.Handle;
import dev.baton.client.InvalidRequestException;
import dev.baton.client.NeedsInputException;
import dev.baton.client.NotFoundException;
import dev.baton.client.Outgoing;
import dev.baton.client.OutputException;
import dev.baton.client.PartialException;
import dev.baton.client.UnavailableException;
import io.opentelemetry.api.trace.propagation.W3CTraceContextPropagator;
import io.opentelemetry.context.Context;
import io.opentelemetry.context.propagation.TextMapGetter;
import java.io.IOException;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.util.HexFormat;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** What each kind of sender does. */
final class Senders {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final Map<Class<?>, String> KINDS = Map.of(
      InvalidRequestException.class, "invalid",
      DeniedException.class, "denied",
      NotFoundException.class, "not_found",
      ConflictException.class, "conflict",
      UnavailableException.class, "unavailable",
      NeedsInputException.class, "needs_input",
      FailedException.class, "failed",
      CanceledException.class, "canceled",
      PartialException.class, "partial",
      OutputException.class, "output");

  private Senders() {}

  static void run(BatonClient client, String[] arguments) throws Exception {
    Order order = JSON.readValue(System.in, Order.class);
    if (arguments[0].equals("flood")) {
      flood(() -> client.handOff(arguments[1], order), Integer.parseInt(arguments[2]), Integer.parseInt(arguments[3]));
      return;
    }
    try {
      Main.say("result " + JSON.writeValueAsString(outcome(client, order, arguments).withFile(null)));
    } catch (BatonException error) {
      complain(error);
    }
  }

  private static Order outcome(BatonClient client, Order order, String[] arguments) throws Exception {
    String mode = arguments[0];
    Outgoing outgoing =
        client.handOff(arguments[1], mode.equals("upload") ? order.withFile(BatonFile.of(Path.of(arguments[2]))) : order);
    if (mode.equals("send")) {
      return traceOfEnvironment().wrapSupplier(() -> outgoing.send(Order.class)).get();
    }
    if (mode.equals("loose")) {
      return client.handoff(outgoing.start(Object.class).id(), Order.class).result();
    }
    Handle<Order> handle = outgoing.key(mode.equals("follow") ? arguments[2] : "").start(Order.class);
    Main.say("sent " + handle.id());
    switch (mode) {
      case "follow" -> handle.events().forEach(event -> Main.say("event " + event.getSequence()));
      case "read" -> read(handle);
      case "cancel" -> handle.cancel("");
      case "upload" -> {
        for (BatonFile file : handle.files()) {
          byte[] digest = MessageDigest.getInstance("SHA-256").digest(file.readAllBytes());
          Main.say("file " + file.name() + " " + HexFormat.of().formatHex(digest));
        }
      }
      default -> throw new IllegalArgumentException("there is no mode " + mode);
    }
    return handle.result();
  }

  private static void read(Handle<Order> handle) throws IOException {
    try (Stream<Handle.TextPiece> pieces = handle.text()) {
      Main.say("text " + JSON.writeValueAsString(pieces.map(Handle.TextPiece::text).collect(Collectors.joining())));
      handle.result();
    } catch (NeedsInputException asked) {
      Main.say("question " + asked.question());
      handle.answer("Europe");
    }
  }

  private static void flood(Supplier<Outgoing> outgoing, int count, int concurrency) throws InterruptedException {
    ExecutorService senders = Executors.newFixedThreadPool(concurrency);
    long startedAt = System.nanoTime();
    for (int sent = 0; sent < count; sent++) {
      senders.execute(() -> {
        try {
          outgoing.get().send(Order.class);
          Main.say("done");
        } catch (BatonException error) {
          complain(error);
        }
      });
    }
    senders.shutdown();
    senders.awaitTermination(1, TimeUnit.DAYS);
    Main.say("rate " + count * 1e9 / (System.nanoTime() - startedAt));
  }

  private static Context traceOfEnvironment() {
    TextMapGetter<Map<String, String>> variables = new TextMapGetter<>() {
      @Override
      public Iterable<String> keys(Map<String, String> carrier) {
        return carrier.keySet();
      }

      @Override
      public String get(Map<String, String> carrier, String key) {
        return carrier.get(key.toUpperCase(java.util.Locale.ROOT));
      }
    };
    return W3CTraceContextPropagator.getInstance().extract(Context.root(), System.getenv(), variables);
  }

  private static void complain(BatonException error) {
    error.fields().keySet().forEach(field -> Main.say("field " + field));
    String kind = KINDS.getOrDefault(error.getClass(), "other");
    Main.say("error " + kind + " " + error.reason() + " " + error.getMessage().replace('\n', ' '));
  }
}
