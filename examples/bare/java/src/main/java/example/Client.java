package example;

import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.Message;
import com.google.rpc.BadRequest;
import com.google.rpc.ErrorInfo;
import dev.baton.v1.HandoffServiceGrpc;
import dev.baton.v1.HandoffServiceGrpc.HandoffServiceBlockingStub;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.StatusRuntimeException;
import io.grpc.TlsChannelCredentials;
import io.grpc.protobuf.StatusProto;
import io.grpc.stub.MetadataUtils;
import java.net.URI;
import java.util.Optional;
import java.util.StringJoiner;

/** Connects to Baton, and reads its typed errors. */
final class Client {
  private Client() {}

  static HandoffServiceBlockingStub connect() {
    var address = URI.create(System.getenv().getOrDefault("BATON_ADDR", "http://127.0.0.1:7470"));
    var transport =
        "http".equals(address.getScheme())
            ? InsecureChannelCredentials.create()
            : TlsChannelCredentials.create();
    var headers = new Metadata();
    headers.put(
        Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER),
        "Bearer " + System.getenv("BATON_TOKEN"));
    var channel = Grpc.newChannelBuilder(address.getAuthority(), transport).build();
    return HandoffServiceGrpc.newBlockingStub(channel)
        .withInterceptors(MetadataUtils.newAttachHeadersInterceptor(headers));
  }

  static <T extends Message> Optional<T> detail(StatusRuntimeException error, Class<T> type) {
    var status = StatusProto.fromStatusAndTrailers(error.getStatus(), error.getTrailers());
    for (Any detail : status.getDetailsList()) {
      if (detail.is(type)) {
        try {
          return Optional.of(detail.unpack(type));
        } catch (InvalidProtocolBufferException malformed) {
          throw new IllegalStateException(malformed);
        }
      }
    }
    return Optional.empty();
  }

  static String describe(StatusRuntimeException error) {
    var lines = new StringJoiner("\n").add("error: " + error.getStatus().getDescription());
    detail(error, ErrorInfo.class)
        .ifPresent(
            info -> {
              lines.add("reason: " + info.getReason());
              info.getMetadataMap().forEach((key, value) -> lines.add("metadata " + key + ": " + value));
            });
    var badRequest = detail(error, BadRequest.class).orElse(BadRequest.getDefaultInstance());
    for (var fault : badRequest.getFieldViolationsList()) {
      lines.add("field " + fault.getField() + ": " + fault.getDescription());
    }
    return lines.toString();
  }
}
