"""The channel to a server, which is replaced when its certificates are."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc

from ._address import parse_address
from ._credentials import FilePath, PemFiles, check_authorities, check_pair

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

# The authorities, the client's key and its certificate, in the order in which gRPC takes them.
Pems = tuple[bytes | None, ...]


class Link:
    """Once it is made, it is only for the network loop, to which channels are bound."""

    def __init__(
        self, address: str, ca_cert: FilePath, client_cert: FilePath, client_key: FilePath
    ) -> None:
        self.address, self._is_secure = parse_address(address)
        if not self._is_secure and (ca_cert or client_cert):
            raise ValueError("certificates need an https address")
        if bool(client_cert) != bool(client_key):
            raise ValueError("give both a client certificate and its key")
        self.has_answered = False
        self._authorities = PemFiles(check_authorities, ca_cert) if ca_cert else None
        self._pair = (
            PemFiles(check_pair, client_key, client_cert) if client_key and client_cert else None
        )
        self._newest: Pems = ()
        self._channels: dict[Pems, grpc.aio.Channel] = {}
        self._calls: Counter[Pems] = Counter()
        self._is_closed = False

    def pems(self) -> Pems:
        """The certificates for a call that begins now."""
        authorities = self._authorities.contents() if self._authorities else (None,)
        self._newest = (*authorities, *(self._pair.contents() if self._pair else (None, None)))
        return self._newest

    @asynccontextmanager
    async def channel(self, pems: Pems) -> AsyncIterator[grpc.aio.Channel]:
        """A channel's certificates are fixed. An outdated one stays until its calls end."""
        if self._is_closed:
            raise RuntimeError("the client is closed")
        if pems not in self._channels:
            self._channels[pems] = self._open(pems)
        self._calls[pems] += 1
        try:
            yield self._channels[pems]
        finally:
            self._calls -= Counter([pems])
            for unused in self._channels.keys() - self._calls.keys() - {self._newest}:
                if channel := self._channels.pop(unused, None):
                    await channel.close(None)

    async def close(self) -> None:
        self._is_closed = True
        while self._channels:
            await self._channels.popitem()[1].close(None)

    def _open(self, pems: Pems) -> grpc.aio.Channel:
        if not self._is_secure:
            return grpc.aio.insecure_channel(self.address, _OPTIONS)
        return grpc.aio.secure_channel(self.address, grpc.ssl_channel_credentials(*pems), _OPTIONS)
