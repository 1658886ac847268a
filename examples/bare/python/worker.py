"""Stamps each order that it is handed."""

import sys

import grpc
import simplejson
from google.protobuf.duration_pb2 import Duration

from baton.v1.delivery_pb2 import Delivery
from baton.v1.handoff_service_pb2 import (
    ReceiveHandoffRequest,
    ReportProgressRequest,
    SubmitResultRequest,
)
from baton.v1.handoff_service_pb2_grpc import HandoffServiceStub
from baton.v1.result_pb2 import RESULT_STATUS_FAILED, ResultPacket, TaskFailure
from client import bearer, connect, describe, details


def stamp(order_json: str) -> ResultPacket:
    try:
        # The standard json module would round a long decimal to a float.
        order = simplejson.loads(order_json, use_decimal=True)
        order["stamps"].append("python")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        failure = TaskFailure(code="bad_order", message=repr(error), retryable=False)
        return ResultPacket(status=RESULT_STATUS_FAILED, failure=failure)
    output = simplejson.dumps(order, ensure_ascii=False, separators=(",", ":"))
    return ResultPacket(output_json=output)


def work(baton: HandoffServiceStub, delivery: Delivery) -> None:
    lease = delivery.lease.token
    progress = ReportProgressRequest(lease_token=lease, note="stamping in python")
    if baton.ReportProgress(progress, metadata=bearer()).stop:
        return
    result = stamp(delivery.previous_result.output_json or delivery.envelope.payload_json)
    submission = SubmitResultRequest(lease_token=lease, result=result)
    reply = baton.SubmitResult(submission, metadata=bearer())
    if reply.HasField("refusal"):
        print(f"refused: {reply.refusal.repair_text}", file=sys.stderr)


def serve(baton: HandoffServiceStub) -> None:
    request = ReceiveHandoffRequest(accept=True, wait=Duration(seconds=30))
    while True:
        try:
            reply = baton.ReceiveHandoff(request, metadata=bearer())
            if reply.HasField("delivery"):
                work(baton, reply.delivery)
        except grpc.RpcError as error:
            info, _ = details(error)
            # A lost lease ends one piece of work, not the worker.
            if info.reason != "LEASE_LOST":
                sys.exit(describe(error))


if __name__ == "__main__":
    with connect() as channel:
        serve(HandoffServiceStub(channel))
