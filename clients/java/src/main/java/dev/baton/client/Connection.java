package dev.baton.client;

import com.google.protobuf.Descriptors.FieldDescriptor;
import com.google.protobuf.Message;
import dev.baton.v1.GetStatusRequest;
import dev.baton.v1.Handoff;
import dev.baton.v1.HandoffEvent;
import dev.baton.v1.HandoffServiceGrpc;
import dev.baton.v1.SendHandoffRequest;
import dev.baton.v1.StreamProgressRequest;
import dev.baton.v1.StreamProgressResponse;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import java.time.Duration;
import java.util.UUID;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Makes calls that are repeated safely. */
record Connection(Link link, Caller caller, Duration patience, Cutoff cutoff) {
  static final Duration FOREVER = Duration.ofSeconds(Long.MAX_VALUE);
  /** Under the idle timeout of common proxies, and under the server's default limit. */
  private static final Duration WAIT = Duration.ofSeconds(25);

  private static final Pattern SPAN = Pattern.compile("(\\d+)(ms|s)\\b");

  Connection withToken(String token) {
    return new Connection(link, new Caller(token, null, null, null), patience, cutoff);
  }

  Connection withPatience(Duration other) {
    return new Connection(link, caller, other, cutoff);
  }

  /** Its calls end with the signal, and not with an interruption. */
  Connection until(Signal signal) {
    return new Connection(link, caller, patience, Cutoff.only(signal));
  }

  Connection untilInterruptedOr(Signal signal) {
    return new Connection(link, caller, patience, new Cutoff(signal, true));
  }

  <Q extends Message, R> R call(MethodDescriptor<Q, R> method, Q original) {
    Q request = keyed(original);
    FieldDescriptor wait = request.getDescriptorForType().findFieldByName("wait");
    Duration asked =
        wait != null && request.getField(wait) instanceof com.google.protobuf.Duration time ? Protos.of(time) : Duration.ZERO;
    long startedAt = System.nanoTime();
    Retries retries = new Retries(this);
    while (true) {
      Exchange<Q, R> exchange = new Exchange<>(this, method);
      try (exchange) {
        exchange.sendOnly(request);
        R response = exchange.only(asked.plus(Exchange.SILENCE));
        retries.succeeded();
        return response;
      } catch (StatusRuntimeException failed) {
        retries.pauseAfter(failed, exchange, Threads.since(startedAt).compareTo(asked) < 0);
      }
      if (!asked.isZero()) {
        Duration left = asked.minus(Threads.since(startedAt));
        request = with(request, wait, Protos.of(left.isNegative() ? Duration.ZERO : left));
      }
    }
  }

  /** Makes a call with a long wait, or with the longest that the server allows. */
  <Q extends Message, R> R callAndWait(MethodDescriptor<Q, R> method, Q original) {
    Q request = keyed(original);
    FieldDescriptor wait = request.getDescriptorForType().findFieldByName("wait");
    try {
      return call(method, with(request, wait, Protos.of(WAIT)));
    } catch (InvalidRequestException error) {
      if (!"max_wait".equals(error.metadata().get("limit"))) {
        throw error;
      }
      long millis = SPAN.matcher(error.metadata().getOrDefault("maximum", ""))
          .results()
          .mapToLong(span -> Long.parseLong(span.group(1)) * (span.group(2).equals("s") ? 1000 : 1))
          .sum();
      return call(method, with(request, wait, Protos.of(Duration.ofMillis(millis))));
    }
  }

  Handoff status(String id) {
    GetStatusRequest request = GetStatusRequest.newBuilder().setHandoffId(id).build();
    return call(HandoffServiceGrpc.getGetStatusMethod(), request).getHandoff();
  }

  /** A handoff's events after a sequence number, without keepalives. */
  Stream<HandoffEvent> events(String id, int after) {
    return new Cursor<>(
            this,
            HandoffServiceGrpc.getStreamProgressMethod(),
            StreamProgressRequest.newBuilder().setHandoffId(id).setAfterSequence(after).build(),
            (request, response) ->
                response.hasEvent() ? request.toBuilder().setAfterSequence(response.getEvent().getSequence()).build() : request)
        .stream()
        .filter(StreamProgressResponse::hasEvent)
        .map(StreamProgressResponse::getEvent);
  }

  static <Q extends Message> Q keyed(Q request) {
    // A list has an idempotency key too, but as a filter.
    String name = request instanceof SendHandoffRequest ? "idempotency_key" : "request_id";
    FieldDescriptor key = request.getDescriptorForType().findFieldByName(name);
    return key != null && "".equals(request.getField(key)) ? with(request, key, UUID.randomUUID().toString()) : request;
  }

  // A message's builder builds a message of the same class.
  @SuppressWarnings("unchecked")
  private static <Q extends Message> Q with(Q request, FieldDescriptor field, Object value) {
    return (Q) request.toBuilder().setField(field, value).build();
  }
}
