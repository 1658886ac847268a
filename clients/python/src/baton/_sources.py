"""Where a file's bytes are: in memory, on disk, or at a server."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from baton import v1

from ._connection import Connection
from ._errors import BatonError, ConflictError

PIECE_BYTES = 256 << 10


@dataclass(frozen=True)
class Origin:
    """Who received a file, and in which handoff."""

    connection: Connection
    handoff_id: str = ""


# None is for a reference that came by no client.
Source = bytes | Path | Origin | None


def measure(path: Path) -> tuple[int, str]:
    """The size and the digest."""
    if path.exists() and not path.is_file():
        raise OSError(f"{path} is a folder or a pipe, and only a file can be sent")
    with path.open("rb") as opened:
        sha256 = hashlib.file_digest(opened, "sha256").hexdigest()
        return opened.tell(), sha256


async def pieces(file: v1.File, source: Source) -> AsyncGenerator[bytes, None]:
    """The last piece comes only if all have the file's digest, since a reader may stop there."""
    digest, size = hashlib.sha256(), 0
    async with aclosing(_unchecked(file, source)) as unchecked:
        async for piece in unchecked:
            digest.update(piece)
            size += len(piece)
            if size >= file.size and (size, digest.hexdigest()) != (file.size, file.sha256):
                raise _mismatch(file, source)
            yield piece
    if (size, digest.hexdigest()) != (file.size, file.sha256):
        raise _mismatch(file, source)


def _unchecked(file: v1.File, source: Source) -> AsyncGenerator[bytes, None]:
    if isinstance(source, Origin):
        # Stopped would end whichever handler had kept the file.
        if source.connection.stop and source.connection.stop.is_set():
            raise ConflictError(f"the job that received {file.name!r} has ended")
        request = v1.DownloadFileRequest(sha256=file.sha256, handoff_id=source.handoff_id)
        return source.connection.follow(request)
    if source is None:
        raise ValueError(f"the file {file.name!r} came by no client or job, so it cannot be read")
    return _from_disk(source) if isinstance(source, Path) else _from_memory(source)


async def _from_memory(content: bytes) -> AsyncGenerator[bytes, None]:
    for start in range(0, len(content), PIECE_BYTES):
        yield content[start : start + PIECE_BYTES]


async def _from_disk(path: Path) -> AsyncGenerator[bytes, None]:
    try:
        opened = await asyncio.to_thread(path.open, "rb")
    except FileNotFoundError:
        advice = "keep it until it is sent, or `upload` it first"
        raise FileNotFoundError(f"{path} was removed after its File was made: {advice}") from None
    with opened:
        while piece := await asyncio.to_thread(opened.read, PIECE_BYTES):
            yield piece


def _mismatch(file: v1.File, source: Source) -> Exception:
    if isinstance(source, Path):
        return OSError(f"{source} has changed since its File was made: make that once it is whole")
    return BatonError(f"the bytes that came for the file {file.name!r} have another size or digest")
