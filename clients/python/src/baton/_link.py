"""The channel to a server."""

import os
from pathlib import Path

import grpc

from ._address import parse_address

_OPTIONS = [
    # The server bounds its responses, by a limit that its operator may raise.
    ("grpc.max_receive_message_length", -1),
    # An error's details can name many fields.
    ("grpc.max_metadata_size", 1 << 20),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.use_local_subchannel_pool", 1),
]

File = str | os.PathLike[str] | None


class Link:
    def __init__(self, address: str, ca_cert: File, client_cert: File, client_key: File) -> None:
        self.address, is_secure = parse_address(address)
        if not is_secure and (ca_cert or client_cert):
            raise ValueError("certificates need an https address")
        if bool(client_cert) != bool(client_key):
            raise ValueError("give both a client certificate and its key")
        self.has_answered = False
        pems = [Path(f).read_bytes() if f else None for f in (ca_cert, client_key, client_cert)]
        self._credentials = grpc.ssl_channel_credentials(*pems) if is_secure else None
        self._channel: grpc.aio.Channel | None = None
        self._is_closed = False

    def channel(self) -> grpc.aio.Channel:
        """Only for the network loop, to which the channel is bound."""
        if self._is_closed:
            raise RuntimeError("the client is closed")
        if self._channel is None:
            self._channel = (
                grpc.aio.secure_channel(self.address, self._credentials, _OPTIONS)
                if self._credentials
                else grpc.aio.insecure_channel(self.address, _OPTIONS)
            )
        return self._channel

    async def close(self) -> None:
        self._is_closed = True
        if self._channel:
            await self._channel.close(None)
