package dev.baton.client;

import com.google.protobuf.ByteString;
import dev.baton.v1.Envelope;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Names a run's sends, questions and tool calls alike in each run, so that a later run finds them. */
final class Keys {
  /** The checkpoint that the run has read, after which it may skip work and so count from another start. */
  volatile int resumedAt;

  private final Map<String, Integer> counts = new ConcurrentHashMap<>();

  String next(String act) {
    return next(ByteString.copyFromUtf8(act));
  }

  /** From what the server compares when a child is sent again. */
  String forSend(Envelope envelope) {
    Envelope.Builder compared = envelope.toBuilder().setPayloadJson(Json.canonical(envelope.getPayloadJson()));
    compared.getTaskBuilder().clearDue();
    compared.getReturnContractBuilder().clearOutputSchemaJson();
    compared.getMetadataBuilder().clearLabels();
    return next(ByteString.copyFromUtf8("send ").concat(compared.build().toByteString()));
  }

  /** A digest of the act, and the number of equal acts before it. */
  private String next(ByteString act) {
    MessageDigest digest = Digests.sha256();
    digest.update((Once.currentName() + "\0").getBytes(StandardCharsets.UTF_8));
    digest.update(act.asReadOnlyByteBuffer());
    String name = Digests.hex(digest).substring(0, 32);
    return name + "-" + (counts.merge(name, 1, Integer::sum) - 1);
  }
}
