package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.baton.v1.DeliveryPlan;
import dev.baton.v1.Envelope;
import dev.baton.v1.GetStatusRequest;
import dev.baton.v1.Handoff;
import dev.baton.v1.HandoffState;
import dev.baton.v1.Route;
import dev.baton.v1.SendHandoffRequest;
import dev.baton.v1.Step;
import dev.baton.v1.StreamProgressRequest;
import dev.baton.v1.Task;
import io.grpc.StatusRuntimeException;
import java.io.IOException;
import java.io.PrintStream;
import java.util.UUID;

/** Sends the order on stdin through the agents that the arguments name, and prints the result. */
public final class Sender {
  // System.out follows the locale, which may turn non-Latin text into question marks.
  private static final PrintStream OUT = new PrintStream(System.out, true, UTF_8);

  private Sender() {}

  public static void main(String[] agents) throws IOException {
    try {
      var handoff = send(new String(System.in.readAllBytes(), UTF_8), agents);
      if (handoff.getState() != HandoffState.HANDOFF_STATE_COMPLETED) {
        System.err.println("error: the handoff ended as " + handoff.getState());
        System.exit(1);
      }
      OUT.println(handoff.getResult().getOutputJson());
    } catch (StatusRuntimeException error) {
      System.err.println(Client.describe(error));
      System.exit(1);
    }
  }

  private static Handoff send(String orderJson, String[] agents) {
    var baton = Client.connect();
    var plan = DeliveryPlan.newBuilder();
    for (var agent : agents) {
      plan.addSteps(Step.newBuilder().addRoutes(Route.newBuilder().setAgent(agent)));
    }
    var envelope =
        Envelope.newBuilder()
            .setTask(Task.newBuilder().setGoal("Every agent has stamped the order"))
            .setPayloadJson(orderJson)
            .setDelivery(plan);
    var request =
        SendHandoffRequest.newBuilder()
            .setIdempotencyKey(UUID.randomUUID().toString())
            .setEnvelope(envelope);
    var id = baton.sendHandoff(request.build()).getHandoff().getId();

    var stream = baton.streamProgress(StreamProgressRequest.newBuilder().setHandoffId(id).build());
    while (stream.hasNext()) {
      var message = stream.next();
      if (message.hasEvent()) { // Otherwise it is a keepalive.
        var event = message.getEvent();
        OUT.println(event.getSequence() + " " + event.getReason() + " " + event.getContent().getNote());
      }
    }
    return baton.getStatus(GetStatusRequest.newBuilder().setHandoffId(id).build()).getHandoff();
  }
}
