package dev.baton.client;

import com.fasterxml.jackson.core.type.TypeReference;
import dev.baton.v1.AgentServiceGrpc;
import dev.baton.v1.ListAgentsRequest;
import dev.baton.v1.ReceiveHandoffRequest;
import java.lang.System.Logger.Level;
import java.lang.reflect.Type;
import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;

/** Makes a function a receiver. It renews leases, notices cancels and has results repaired. */
public final class Worker implements AutoCloseable {
  /** Does the work, on a thread that is interrupted when the work is to stop. */
  @FunctionalInterface
  public interface Handler<P> {
    /** A {@code String} is read as a model's text. Whatever it throws fails the attempt, and the worker goes on. */
    Object handle(P payload, Job job) throws Exception;
  }

  private final Connection connection;
  private final Type payload;
  private final Handler<Object> handler;
  private final Signal stop = new Signal();
  private final ReceiveHandoffRequest.Builder terms = ReceiveHandoffRequest.newBuilder()
      .setInstance(System.getenv().getOrDefault("BATON_INSTANCE", ""))
      .setBuild(System.getenv().getOrDefault("BATON_BUILD", ""));
  private int concurrency = 1;
  private Duration grace = Duration.ofSeconds(5);
  private volatile CompletableFuture<Void> running;

  // The handler is only given what was read as its payload's type.
  @SuppressWarnings("unchecked")
  private Worker(BatonClient client, Type payload, Handler<?> handler) {
    this.connection = client.connection;
    this.payload = payload;
    this.handler = (Handler<Object>) Objects.requireNonNull(handler, "handler");
  }

  /** A payload that does not fit the type is rejected. */
  public static <P> Worker of(BatonClient client, Class<P> payload, Handler<P> handler) {
    return new Worker(client, payload, handler);
  }

  /** The same, for a payload of a generic type. */
  public static <P> Worker of(BatonClient client, TypeReference<P> payload, Handler<P> handler) {
    return new Worker(client, payload.getType(), handler);
  }

  /** How many handoffs it works on at a time: 1 unless set. One that has delegated lends its slot. */
  public Worker concurrency(int slots) {
    if (slots < 1) {
      throw new IllegalArgumentException("the concurrency must be at least 1");
    }
    concurrency = slots;
    return this;
  }

  /** How long after this process dies its work is offered again: the server's default unless set. */
  public Worker lease(Duration period) {
    terms.setLeasePeriod(Protos.of(period));
    return this;
  }

  /** How long a handler has to end after a cancel, a lost lease or a stop: 5 seconds unless set. */
  public Worker grace(Duration time) {
    grace = Objects.requireNonNull(time, "grace");
    return this;
  }

  /** Works until SIGTERM, Ctrl-C, an interruption or {@link #close}. Then it gives its work back, and returns. */
  public void run() {
    StopSignals.add(stop);
    try {
      start().running.get();
    } catch (InterruptedException | StoppedException stopped) {
      if (stopped instanceof InterruptedException) {
        Thread.currentThread().interrupt();
      }
    } catch (ExecutionException failed) {
      // Closing throws its cause.
      stop.set();
    } finally {
      try {
        close();
      } finally {
        StopSignals.remove(stop);
      }
    }
  }

  /** Works in the background until {@link #close}, and leaves signals alone. It keeps no process alive. */
  public synchronized Worker start() {
    if (running != null) {
      throw new IllegalStateException("a worker starts only once");
    }
    // A first call that does not wait shows at once whether the server and the token are right.
    connection.untilInterruptedOr(stop)
        .call(AgentServiceGrpc.getListAgentsMethod(), ListAgentsRequest.newBuilder().setPageSize(1).build());
    // Jackson is slow to meet a type, and an offer does not wait long.
    Json.MAPPER.readerFor(Json.MAPPER.constructType(payload));
    running = new Intake(connection, new Intake.Plan(payload, handler, terms.build(), grace), stop).start(concurrency);
    running.exceptionally(error -> {
      Threads.LOG.log(Level.ERROR, "the worker has ended: " + error.getMessage());
      return null;
    });
    return this;
  }

  /** Stops it, and waits until its work is given back. If an error had ended it, this throws that. */
  @Override
  public void close() {
    stop.set();
    try {
      Optional.ofNullable(running).ifPresent(CompletableFuture::join);
    } catch (CompletionException failed) {
      throw failed.getCause() instanceof RuntimeException cause ? cause : failed;
    }
  }
}
