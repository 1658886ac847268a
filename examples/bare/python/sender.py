"""Sends the order on stdin through the agents that the arguments name, and prints the result."""

import sys
from uuid import uuid4

import grpc

from baton.v1.envelope_pb2 import DeliveryPlan, Envelope, Route, Step, Task
from baton.v1.handoff_pb2 import HANDOFF_STATE_COMPLETED, EventReason, HandoffState
from baton.v1.handoff_service_pb2 import GetStatusRequest, SendHandoffRequest, StreamProgressRequest
from baton.v1.handoff_service_pb2_grpc import HandoffServiceStub
from client import bearer, connect, describe


def send(baton: HandoffServiceStub, order_json: str, agents: list[str]) -> None:
    envelope = Envelope(
        task=Task(goal="Every agent has stamped the order"),
        payload_json=order_json,
        delivery=DeliveryPlan(steps=[Step(routes=[Route(agent=agent)]) for agent in agents]),
    )
    request = SendHandoffRequest(envelope=envelope, idempotency_key=str(uuid4()))
    handoff_id = baton.SendHandoff(request, metadata=bearer()).handoff.id

    stream = baton.StreamProgress(StreamProgressRequest(handoff_id=handoff_id), metadata=bearer())
    for message in stream:
        if message.HasField("event"):  # Otherwise it is a keepalive.
            event = message.event
            print(event.sequence, EventReason.Name(event.reason), event.content.note, flush=True)

    handoff = baton.GetStatus(GetStatusRequest(handoff_id=handoff_id), metadata=bearer()).handoff
    if handoff.state != HANDOFF_STATE_COMPLETED:
        sys.exit(f"error: the handoff ended as {HandoffState.Name(handoff.state)}")
    print(handoff.result.output_json)


if __name__ == "__main__":
    with connect() as channel:
        try:
            send(HandoffServiceStub(channel), sys.stdin.read(), sys.argv[1:])
        except grpc.RpcError as error:
            sys.exit(describe(error))
