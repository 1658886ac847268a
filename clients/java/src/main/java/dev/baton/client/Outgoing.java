package dev.baton.client;

import com.fasterxml.jackson.core.type.TypeReference;
import dev.baton.v1.Artifact;
import dev.baton.v1.Envelope;
import dev.baton.v1.Handoff;
import dev.baton.v1.HandoffServiceGrpc;
import dev.baton.v1.Part;
import dev.baton.v1.SendHandoffRequest;
import dev.baton.v1.SendHandoffResponse;
import dev.baton.v1.StringList;
import io.grpc.MethodDescriptor;
import java.lang.reflect.Type;
import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;

/** A send that is being put together. Nothing is sent until {@link #send} or {@link #start}. */
public final class Outgoing {
  private final Connection connection;
  /** Null unless it is a child. */
  private final Run parent;

  private final SendHandoffRequest.Builder request = SendHandoffRequest.newBuilder();
  private final List<BatonFile> files;

  Outgoing(Connection connection, Run parent, String agent, Object payload) {
    this.connection = connection;
    this.parent = parent;
    Json.Written written = Json.write(payload);
    files = written.files();
    request.getEnvelopeBuilder().setPayloadJson(payload == null ? "" : written.json()).getRouteBuilder().setAgent(agent);
  }

  /** Sets anything else in the envelope, such as its routes, policy, budget or retries. */
  public Outgoing envelope(Consumer<Envelope.Builder> edit) {
    edit.accept(request.getEnvelopeBuilder());
    return this;
  }

  /** What is true once the task is done. */
  public Outgoing goal(String goal) {
    return envelope(it -> it.getTaskBuilder().setGoal(goal));
  }

  /** The time allowed. */
  public Outgoing timeout(Duration timeout) {
    return envelope(it -> it.getTaskBuilder().setTimeout(Protos.of(timeout)));
  }

  /** The tools that the receiver may call. */
  public Outgoing tools(String... tools) {
    return envelope(it -> it.getPolicyBuilder().setAllowedTools(StringList.newBuilder().addAllValues(List.of(tools))));
  }

  /** A label, by which it can be found. */
  public Outgoing label(String key, String value) {
    return envelope(it -> it.getMetadataBuilder().putLabels(key, value));
  }

  /** A file that travels beside the payload. */
  public Outgoing file(BatonFile file) {
    files.add(file);
    Artifact.Builder artifact = Artifact.newBuilder().setName(file.name()).addParts(Part.newBuilder().setFile(file.stored));
    return envelope(it -> it.getStateBuilder().addArtifacts(artifact));
  }

  /** The idempotency key: a send with the same one gets the first handoff back. */
  public Outgoing key(String key) {
    request.setIdempotencyKey(key);
    return this;
  }

  /** The token of the person for whom the work is done. */
  public Outgoing userToken(String token) {
    request.setUserToken(token);
    return this;
  }

  /** Sends it, and waits for its output. The type becomes the output schema, unless it is {@code String}. */
  public <T> T send(Class<T> output) {
    return this.<T>begin(output, true).result();
  }

  /** The same, for an output of a generic type. */
  public <T> T send(TypeReference<T> output) {
    return this.<T>begin(output.getType(), true).result();
  }

  /** Sends it, and returns once the handoff is on disk. */
  public <T> Handle<T> start(Class<T> output) {
    return begin(output, false);
  }

  /** The same, for an output of a generic type. */
  public <T> Handle<T> start(TypeReference<T> output) {
    return begin(output.getType(), false);
  }

  private <T> Handle<T> begin(Type output, boolean waits) {
    SendHandoffRequest.Builder sending = request.clone();
    if (sending.getEnvelope().getReturnContract().getOutputSchemaJson().isEmpty() && !Schemas.of(output).isEmpty()) {
      sending.getEnvelopeBuilder().getReturnContractBuilder().setOutputSchemaJson(Schemas.of(output));
    }
    Traces.current().ifPresent(sending::setTrace);
    if (parent != null) {
      if (sending.getIdempotencyKey().isEmpty()) {
        sending.setIdempotencyKey(parent.keys.forSend(sending.getEnvelope())).setResumedAtCheckpoint(parent.keys.resumedAt);
      }
      parent.lease.hasDelegated.set();
    }
    Uploads.store(connection, files);
    MethodDescriptor<SendHandoffRequest, SendHandoffResponse> method = HandoffServiceGrpc.getSendHandoffMethod();
    Handoff status =
        (waits ? connection.callAndWait(method, sending.build()) : connection.call(method, sending.build())).getHandoff();
    Handle<T> handle = new Handle<>(connection, status.getId(), output);
    return waits ? handle.knowing(status) : handle;
  }
}
