package example;

import com.google.gson.Gson;
import com.google.gson.JsonParseException;
import com.google.protobuf.Duration;
import com.google.rpc.ErrorInfo;
import dev.baton.v1.Delivery;
import dev.baton.v1.HandoffServiceGrpc.HandoffServiceBlockingStub;
import dev.baton.v1.ReceiveHandoffRequest;
import dev.baton.v1.ReportProgressRequest;
import dev.baton.v1.ResultPacket;
import dev.baton.v1.ResultStatus;
import dev.baton.v1.SubmitResultRequest;
import dev.baton.v1.TaskFailure;
import io.grpc.StatusRuntimeException;
import java.math.BigDecimal;
import java.util.List;

/** Stamps each order that it is handed. */
public final class Worker {
  // A double would round a long decimal.
  record Order(long id, BigDecimal amount, String customer, List<String> stamps) {}

  private static final Gson GSON = new Gson();

  private Worker() {}

  public static void main(String[] args) {
    var baton = Client.connect();
    var wait = Duration.newBuilder().setSeconds(30);
    var request = ReceiveHandoffRequest.newBuilder().setAccept(true).setWait(wait).build();
    while (true) {
      try {
        var reply = baton.receiveHandoff(request);
        if (reply.hasDelivery()) {
          work(baton, reply.getDelivery());
        }
      } catch (StatusRuntimeException error) {
        var reason = Client.detail(error, ErrorInfo.class).map(ErrorInfo::getReason).orElse("");
        // A lost lease ends one piece of work, not the worker.
        if (!reason.equals("LEASE_LOST")) {
          System.err.println(Client.describe(error));
          System.exit(1);
        }
      }
    }
  }

  private static void work(HandoffServiceBlockingStub baton, Delivery delivery) {
    var lease = delivery.getLease().getToken();
    var progress = ReportProgressRequest.newBuilder().setLeaseToken(lease).setNote("stamping in java");
    if (baton.reportProgress(progress.build()).getStop()) {
      return;
    }
    var orderJson =
        delivery.hasPreviousResult()
            ? delivery.getPreviousResult().getOutputJson()
            : delivery.getEnvelope().getPayloadJson();
    var submission = SubmitResultRequest.newBuilder().setLeaseToken(lease).setResult(stamp(orderJson));
    var reply = baton.submitResult(submission.build());
    if (reply.hasRefusal()) {
      System.err.println("refused: " + reply.getRefusal().getRepairText());
    }
  }

  private static ResultPacket.Builder stamp(String orderJson) {
    try {
      var order = GSON.fromJson(orderJson, Order.class);
      if (order == null || order.stamps() == null) {
        throw new JsonParseException("the order has no list of stamps");
      }
      order.stamps().add("java");
      return ResultPacket.newBuilder().setOutputJson(GSON.toJson(order));
    } catch (JsonParseException error) {
      var failure =
          TaskFailure.newBuilder().setCode("bad_order").setMessage(error.toString()).setRetryable(false);
      return ResultPacket.newBuilder().setStatus(ResultStatus.RESULT_STATUS_FAILED).setFailure(failure);
    }
  }
}
