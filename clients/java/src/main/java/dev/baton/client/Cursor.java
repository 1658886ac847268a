package dev.baton.client;

import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import java.util.Spliterator;
import java.util.Spliterators;
import java.util.function.BiFunction;
import java.util.function.Consumer;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/** The responses of a stream that is opened again where it broke. */
final class Cursor<Q, R> implements AutoCloseable {
  private final Connection connection;
  private final MethodDescriptor<Q, R> method;
  private final BiFunction<Q, R, Q> advance;
  private Q request;
  private volatile Exchange<Q, R> open;
  private volatile boolean isClosed;

  /** {@code advance} has the request ask for what follows a response. */
  Cursor(Connection connection, MethodDescriptor<Q, R> method, Q request, BiFunction<Q, R, Q> advance) {
    this.connection = connection;
    this.method = method;
    this.request = request;
    this.advance = advance;
  }

  /** Null at the end. */
  R next() {
    Retries retries = new Retries(connection);
    while (!isClosed) {
      if (open == null) {
        open = new Exchange<>(connection, method);
        open.sendOnly(request);
      }
      Exchange<Q, R> exchange = open;
      try {
        // Silence for longer than keepalives take means a dead connection.
        R response = exchange.next(Exchange.SILENCE.multipliedBy(2));
        retries.succeeded();
        if (response != null) {
          request = advance.apply(request, response);
        }
        return response;
      } catch (StatusRuntimeException | StoppedException failed) {
        exchange.close();
        open = null;
        if (!(failed instanceof StatusRuntimeException broken)) {
          throw failed;
        }
        retries.pauseAfter(broken, exchange, true);
      }
    }
    return null;
  }

  Stream<R> stream() {
    Spliterator<R> responses = new Spliterators.AbstractSpliterator<>(Long.MAX_VALUE, Spliterator.ORDERED) {
      @Override
      public boolean tryAdvance(Consumer<? super R> action) {
        R response = next();
        if (response != null) {
          action.accept(response);
        }
        return response != null;
      }
    };
    return StreamSupport.stream(responses, false).onClose(this::close);
  }

  @Override
  public void close() {
    isClosed = true;
    Exchange<Q, R> exchange = open;
    if (exchange != null) {
      exchange.close();
    }
  }
}
