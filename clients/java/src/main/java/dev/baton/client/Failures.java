package dev.baton.client;

import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.Message;
import com.google.rpc.BadRequest;
import com.google.rpc.ErrorInfo;
import com.google.rpc.RetryInfo;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.StatusProto;
import java.net.URI;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;

/** Reads an error back out of a gRPC status. */
final class Failures {
  private static final Set<Status.Code> LOST = Set.of(
      Status.Code.UNAVAILABLE,
      Status.Code.UNKNOWN,
      Status.Code.INTERNAL,
      Status.Code.CANCELLED,
      Status.Code.DEADLINE_EXCEEDED);

  record Failure(BatonException error, boolean isFromBaton, Duration retryAfter) {}

  private Failures() {}

  static InvalidRequestException invalid(String message) {
    return new InvalidRequestException("INVALID_REQUEST", message);
  }

  static Failure read(StatusRuntimeException failed, URI address) {
    Status status = failed.getStatus();
    List<Any> details = detailsOf(failed);
    ErrorInfo info = find(details, ErrorInfo.getDefaultInstance());
    if (!info.getDomain().equals("baton")) {
      String cause = failed.getMessage() + (status.getCause() == null ? "" : ": " + status.getCause().getMessage());
      BatonException error = LOST.contains(status.getCode())
          ? new UnavailableException("UNAVAILABLE", "no Baton server answered at " + address + ": " + cause)
          : new BatonException(status.getCode().name(), address + " refused the call: " + cause);
      return new Failure(error, false, Duration.ZERO);
    }
    Map<String, String> fields = new HashMap<>();
    find(details, BadRequest.getDefaultInstance())
        .getFieldViolationsList()
        .forEach(violation -> fields.put(violation.getField(), violation.getDescription()));
    Duration retryAfter = Protos.of(find(details, RetryInfo.getDefaultInstance()).getRetryDelay());
    return new Failure(typed(status, info.getReason()).with(fields, info.getMetadataMap()), true, retryAfter);
  }

  private static BatonException typed(Status status, String reason) {
    String message = Objects.toString(status.getDescription(), reason);
    return switch (status.getCode()) {
      case INVALID_ARGUMENT -> new InvalidRequestException(reason, message);
      case UNAUTHENTICATED, PERMISSION_DENIED -> new DeniedException(reason, message);
      case NOT_FOUND -> new NotFoundException(reason, message);
      case ALREADY_EXISTS, ABORTED, FAILED_PRECONDITION ->
          reason.equals("MAY_HAVE_RUN") ? new MayHaveRunException(reason, message) : new ConflictException(reason, message);
      case UNAVAILABLE, RESOURCE_EXHAUSTED -> new UnavailableException(reason, message);
      default -> new BatonException(reason, message);
    };
  }

  private static List<Any> detailsOf(StatusRuntimeException failed) {
    try {
      return StatusProto.fromStatusAndTrailers(failed.getStatus(), failed.getTrailers()).getDetailsList();
    } catch (IllegalArgumentException garbled) {
      return List.of();
    }
  }

  private static <T extends Message> T find(List<Any> details, T empty) {
    try {
      for (Any detail : details) {
        if (detail.isSameTypeAs(empty)) {
          return detail.unpackSameTypeAs(empty);
        }
      }
      return empty;
    } catch (InvalidProtocolBufferException garbled) {
      return empty;
    }
  }
}
