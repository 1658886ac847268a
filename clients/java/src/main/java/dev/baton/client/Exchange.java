package dev.baton.client;

import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Grpc;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.time.Duration;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.BooleanSupplier;

/** One try at an RPC, with blocking methods that a cutoff ends. They throw gRPC's own exception. */
final class Exchange<Q, R> extends ClientCall.Listener<R> implements AutoCloseable {
  /** A call that is silent for this much longer than it should be is taken for lost. */
  static final Duration SILENCE = Duration.ofSeconds(30);

  private static final Duration IDLE = Duration.ofMillis(500);

  final String token;
  private final ClientCall<Q, R> call;
  private final Cutoff cutoff;
  private final long startedAt = System.nanoTime();
  private final Queue<R> responses = new ConcurrentLinkedQueue<>();
  private volatile CompletableFuture<Boolean> woken = new CompletableFuture<>();
  private volatile StatusRuntimeException failure;
  private volatile boolean isOver;
  private volatile boolean wasConnected;

  Exchange(Connection connection, MethodDescriptor<Q, R> method) {
    cutoff = connection.cutoff();
    cutoff.check();
    token = connection.caller().token();
    // In a gRPC server's handler, the current context would end this call with that one.
    io.grpc.Context outer = io.grpc.Context.ROOT.attach();
    try {
      call = connection.link().channel().newCall(method, CallOptions.DEFAULT);
    } finally {
      io.grpc.Context.ROOT.detach(outer);
    }
    call.start(this, connection.caller().headers(token));
    call.request(2);
  }

  void sendOnly(Q request) {
    call.sendMessage(request);
    call.halfClose();
  }

  /** Waits for room. Says whether the server still listens. */
  boolean send(Q request) {
    await(() -> isOver || call.isReady(), SILENCE);
    call.sendMessage(request);
    return !isOver;
  }

  void finishSending() {
    call.halfClose();
  }

  /** Null at the end. */
  R next(Duration timeout) {
    await(() -> isOver || !responses.isEmpty(), timeout);
    R response = responses.poll();
    if (response != null) {
      call.request(1);
    } else if (failure != null) {
      throw failure;
    }
    return response;
  }

  R only(Duration timeout) {
    await(() -> isOver, timeout);
    R response = responses.poll();
    if (response == null) {
      throw failure == null ? Status.INTERNAL.withDescription("the reply is missing").asRuntimeException() : failure;
    }
    return response;
  }

  /** Whether it was open for long enough to have met a proxy's idle timeout. */
  boolean mayHaveIdled() {
    return wasConnected && Threads.since(startedAt).compareTo(IDLE) >= 0;
  }

  @Override
  public void onReady() {
    wasConnected = true;
    woken.complete(true);
  }

  @Override
  public void onHeaders(Metadata headers) {
    wasConnected = true;
  }

  @Override
  public void onMessage(R response) {
    responses.add(response);
    woken.complete(true);
  }

  @Override
  public void onClose(Status status, Metadata trailers) {
    failure = status.isOk() ? null : status.asRuntimeException(trailers);
    wasConnected |= call.getAttributes().get(Grpc.TRANSPORT_ATTR_REMOTE_ADDR) != null;
    isOver = true;
    woken.complete(true);
  }

  @Override
  public void close() {
    if (!isOver) {
      call.cancel("the caller has gone", null);
    }
  }

  private void await(BooleanSupplier isDone, Duration timeout) {
    for (woken = new CompletableFuture<>(); !isDone.getAsBoolean(); woken = new CompletableFuture<>()) {
      if (!cutoff.await(woken, timeout)) {
        wasConnected = false;
        throw Status.DEADLINE_EXCEEDED.withDescription("it gave no answer").asRuntimeException();
      }
    }
  }
}
