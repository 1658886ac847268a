"""Bare HTTP/1.1 and HTTP/2, for what a client library will not do: stop halfway, or cost little."""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress

from peers.process import HOST

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_INITIAL_WINDOW_SIZE = 4
_WINDOW_BYTES, _FRAME_BYTES = 65_535, 16_384


def head(method: str, path: str, token: str, *fields: str) -> bytes:
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost", f"Authorization: Bearer {token}"]
    return "\r\n".join([*lines, *fields, "", ""]).encode()


def chunked(body: bytes) -> bytes:
    chunks = [body[at : at + _FRAME_BYTES] for at in range(0, len(body), _FRAME_BYTES)]
    return b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])


async def request(port: int, sent: bytes, is_held: bool = False) -> str:
    """Gives the status, and reads no further. If held, only a refusal ends it."""
    reader, writer = await asyncio.open_connection(HOST, port)
    try:
        writer.write(sent)
        status = (await reader.readline())[9:12].decode()
        if is_held and status == "200":
            await asyncio.Future()
        return f"HTTP {status}" if status else "cut off"
    except ConnectionError:
        # A server that refuses a body before its end can only close the connection.
        return "cut off"
    finally:
        writer.transport.abort()


async def sit(port: int, first: bytes) -> str:
    """Sends these bytes and no more, and returns when the server closes the connection."""
    loop = asyncio.get_running_loop()
    with socket.socket() as connection, suppress(ConnectionError):
        connection.setblocking(False)
        try:
            # The kernel tries again after a second, if the server's queue of new ones was full.
            await asyncio.wait_for(loop.sock_connect(connection, (HOST, port)), 0.9)
        except TimeoutError:
            return "not accepted"
        await loop.sock_sendall(connection, first)
        while await loop.sock_recv(connection, 4096):
            pass
    return "closed"


class _Messages:
    """Cuts a stream's bytes into gRPC's messages."""

    def __init__(self, on_message: Callable[[bytes], None]) -> None:
        self._on_message, self._rest = on_message, b""

    def feed(self, payload: bytes) -> None:
        self._rest += payload
        while len(self._rest) >= (end := 5 + int.from_bytes(self._rest[1:5])):
            self._on_message(self._rest[5:end])
            self._rest = self._rest[end:]


class Http2:
    """A live gRPC connection whose streams take one window of their replies, and never more."""

    def __init__(self, writer: asyncio.StreamWriter, reply_window_bytes: int) -> None:
        self._writer = writer
        self._last_stream = -1
        self._initial_window = _WINDOW_BYTES
        # By stream, what was granted beyond the initial window, less what was sent.
        self._credit = {0: 0}
        self._ended: dict[int, asyncio.Event] = {}
        self._readers: dict[int, _Messages] = {}
        self._granted = asyncio.Event()
        writer.write(PREFACE)
        self._write(_SETTINGS, 0, 0, struct.pack(">HI", _INITIAL_WINDOW_SIZE, reply_window_bytes))
        self._write(_WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 30))

    async def call(self, method: str, token: str, message: bytes, withheld_bytes: int = 0) -> str:
        """Sends all but the end of the message, and returns when the server ends the call."""
        stream = self._last_stream = self._last_stream + 2
        ended = self._ended[stream] = asyncio.Event()
        self._credit[stream] = 0
        self._write(_HEADERS, _END_HEADERS, stream, _grpc_head(method, token))
        whole = struct.pack(">BI", 0, len(message)) + message
        rest = memoryview(whole)[: len(whole) - withheld_bytes]
        while rest and not ended.is_set():
            windows = _WINDOW_BYTES + self._credit[0], self._initial_window + self._credit[stream]
            if (size := min(len(rest), _FRAME_BYTES, *windows)) <= 0:
                self._granted.clear()
                await self._granted.wait()
                continue
            is_last = size == len(rest) and not withheld_bytes
            self._write(_DATA, _END_STREAM if is_last else 0, stream, bytes(rest[:size]))
            rest = rest[size:]
            self._credit[0] -= size
            self._credit[stream] -= size
        await ended.wait()
        return "gRPC ended"

    async def ask(
        self, method: str, token: str, message: bytes, on_reply: Callable[[bytes], None]
    ) -> None:
        """Passes each reply on as it comes, until the call ends. Its status is not read."""
        self._readers[stream := self._last_stream + 2] = _Messages(on_reply)
        await self.call(method, token, message)
        del self._readers[stream]

    async def listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                start = await reader.readexactly(9)
                kind, flags, stream = struct.unpack(">BBI", start[3:])
                self._take(kind, flags, stream, await reader.readexactly(int.from_bytes(start[:3])))
        for ended in self._ended.values():
            ended.set()
        self._granted.set()

    def _take(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind == _DATA and stream in self._readers:
            self._readers[stream].feed(payload)
        if kind == _SETTINGS and not flags & _ACK:
            settings = dict(struct.iter_unpack(">HI", payload))
            self._initial_window = settings.get(_INITIAL_WINDOW_SIZE, self._initial_window)
            self._write(_SETTINGS, _ACK, 0, b"")
        elif kind == _PING and not flags & _ACK:
            self._write(_PING, _ACK, 0, payload)
        elif kind == _WINDOW_UPDATE:
            self._credit[stream] += int.from_bytes(payload)
        elif kind == _RESET or (kind in (_DATA, _HEADERS) and flags & _END_STREAM):
            self._ended[stream].set()
        self._granted.set()

    def _write(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        start = len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream)
        self._writer.write(start + payload)


@asynccontextmanager
async def http2(port: int, reply_window_bytes: int = _WINDOW_BYTES) -> AsyncIterator[Http2]:
    reader, writer = await asyncio.open_connection(HOST, port)
    with closing(writer):
        connection = Http2(writer, reply_window_bytes)
        async with asyncio.TaskGroup() as group:
            listening = group.create_task(connection.listen(reader))
            yield connection
            listening.cancel()


def _grpc_head(method: str, token: str) -> bytes:
    fields = {
        ":method": "POST",
        ":scheme": "http",
        ":path": f"/baton.v1.HandoffService/{method}",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
        "authorization": f"Bearer {token}",
    }
    return b"".join(b"\0" + _literal(name) + _literal(value) for name, value in fields.items())


def _literal(text: str) -> bytes:
    """A string of HPACK (RFC 7541, 5.2) without Huffman coding."""
    size = len(text)
    return (bytes([size]) if size < 127 else b"\x7f" + varint(size - 127)) + text.encode()


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)
