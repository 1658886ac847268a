package dev.baton.client;

import com.fasterxml.jackson.core.type.TypeReference;
import com.google.protobuf.Message;
import io.grpc.MethodDescriptor;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;

/** A connection to a Baton server, and who to call it as. Threads may share it. */
public final class BatonClient implements AutoCloseable {
  final Connection connection;
  private final boolean ownsLink;

  BatonClient(Connection connection, boolean ownsLink) {
    this.connection = connection;
    this.ownsLink = ownsLink;
  }

  /** A client that has all its settings from the {@code BATON_} variables. */
  public static BatonClient fromEnv() {
    return builder().build();
  }

  /** What is not set comes from the {@code BATON_} variables. */
  public static Builder builder() {
    return new Builder(System.getenv());
  }

  /** What is not set comes from these variables, and not from the process's. */
  public static Builder builder(Map<String, String> variables) {
    return new Builder(variables);
  }

  /** Begins a send to an agent. */
  public Outgoing handOff(String agent, Object payload) {
    return new Outgoing(connection, null, agent, payload);
  }

  /** A handoff that was sent earlier. */
  public <T> Handle<T> handoff(String id, Class<T> output) {
    return new Handle<>(connection, id, output);
  }

  /** The same, for an output of a generic type. */
  public <T> Handle<T> handoff(String id, TypeReference<T> output) {
    return new Handle<>(connection, id, output.getType());
  }

  /** Makes any unary call, such as {@code HandoffServiceGrpc.getListHandoffsMethod()}, and repeats it safely. */
  public <Q extends Message, R> R call(MethodDescriptor<Q, R> method, Q request) {
    if (method.getType() != MethodDescriptor.MethodType.UNARY) {
      throw Failures.invalid(method.getFullMethodName() + " is a stream");
    }
    return connection.call(method, request);
  }

  /** Ends its calls. Closing a job's client does nothing. */
  @Override
  public void close() {
    if (ownsLink) {
      connection.link().close();
    }
  }

  /** A client's settings. It connects at its first call. */
  public static final class Builder {
    private final Map<String, String> settings;
    private Duration patience = Duration.ofSeconds(60);

    private Builder(Map<String, String> variables) {
      settings = new HashMap<>(variables);
    }

    /** With no scheme it is TLS, unless the host is on loopback. */
    public Builder address(String address) {
      return set("ADDR", address);
    }

    /** The bearer token. */
    public Builder token(String token) {
      return set("TOKEN_FILE", "").set("TOKEN", token);
    }

    /** A file with the token, which is read again when it is renewed. */
    public Builder tokenFile(Path file) {
      return set("TOKEN", "").set("TOKEN_FILE", file);
    }

    /** An administrator's calls are made as this agent. */
    public Builder actingAs(String agent) {
      return set("AS", agent);
    }

    /** The operator's calls are made in this namespace. */
    public Builder namespace(String namespace) {
      return set("NAMESPACE", namespace);
    }

    /** A PEM file with the authorities to trust, in place of the JVM's. */
    public Builder caCert(Path file) {
      return set("CA_CERT", file);
    }

    /** PEM files for mutual TLS. The key is in PKCS #8. */
    public Builder clientCert(Path certificate, Path key) {
      return set("CLIENT_CERT", certificate).set("CLIENT_KEY", key);
    }

    /** How long a call is repeated: a minute unless set. */
    public Builder patience(Duration time) {
      patience = Objects.requireNonNull(time, "patience");
      return this;
    }

    /** Reads the files, and fails if a setting is wrong. */
    public BatonClient build() {
      String token = get("TOKEN");
      Caller caller = new Caller(token, token == null ? path("TOKEN_FILE") : null, get("AS"), get("NAMESPACE"));
      String address = Objects.toString(get("ADDR"), "http://127.0.0.1:7470");
      Link link = new Link(address, path("CA_CERT"), path("CLIENT_CERT"), path("CLIENT_KEY"));
      return new BatonClient(new Connection(link, caller, patience, new Cutoff(new Signal(), true)), true);
    }

    private Builder set(String name, Object value) {
      settings.put("BATON_" + name, value.toString());
      return this;
    }

    private String get(String name) {
      String value = settings.get("BATON_" + name);
      return value == null || value.isEmpty() ? null : value;
    }

    private Path path(String name) {
      return get(name) == null ? null : Path.of(get(name));
    }
  }
}
