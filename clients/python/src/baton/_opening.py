"""Makes pieces of bytes look like an open file."""

import io
from collections.abc import Generator
from typing import Any, BinaryIO


def opened(pieces: Generator[bytes, None, None]) -> BinaryIO:
    return io.BufferedReader(_Pieces(pieces))


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Generator[bytes, None, None]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")
        self._error: BaseException | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # A generator that has raised would look like the end of the file.
        if self._error:
            raise self._error
        try:
            self._rest = self._rest or memoryview(next(self._pieces, b""))
        except BaseException as error:
            self._error = error
            raise
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def close(self) -> None:
        self._pieces.close()
        super().close()
