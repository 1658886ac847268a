"""Connects to Baton, and reads its typed errors."""

import os
from typing import cast
from urllib.parse import urlsplit

import grpc
from google.rpc.error_details_pb2 import BadRequest, ErrorInfo
from grpc_status import rpc_status


def connect() -> grpc.Channel:
    address = urlsplit(os.environ.get("BATON_ADDR", "http://127.0.0.1:7470"))
    if address.scheme == "http":
        return grpc.insecure_channel(address.netloc)
    return grpc.secure_channel(address.netloc, grpc.ssl_channel_credentials())


def bearer() -> tuple[tuple[str, str]]:
    # grpcio sends call credentials over TLS only, so the token goes in each call's metadata.
    return (("authorization", f"Bearer {os.environ['BATON_TOKEN']}"),)


def details(error: grpc.RpcError) -> tuple[ErrorInfo, BadRequest]:
    """Either is empty if the error does not carry it."""
    info, bad_request = ErrorInfo(), BadRequest()
    if status := rpc_status.from_call(cast(grpc.Call, error)):
        for detail in status.details:
            # Unpack leaves a message of another type alone.
            detail.Unpack(info)
            detail.Unpack(bad_request)
    return info, bad_request


def describe(error: grpc.RpcError) -> str:
    info, bad_request = details(error)
    lines = [f"error: {error.details()}"]
    if info.reason:
        lines.append(f"reason: {info.reason}")
    lines += [f"metadata {key}: {value}" for key, value in info.metadata.items()]
    lines += [f"field {fault.field}: {fault.description}" for fault in bad_request.field_violations]
    return "\n".join(lines)
