"""Sees to it that the server has the files that a request refers to."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from functools import partial

from baton import v1

from ._connection import Connection
from ._errors import BatonError, UnavailableError
from ._file import File
from ._sources import Origin


async def upload(connection: Connection, files: Iterable[File]) -> None:
    for file in files:
        if not (_is_passed_on(connection, file) or await _can_read(connection, file)):
            await connection.upload(partial(_messages, file))


def _is_passed_on(connection: Connection, file: File) -> bool:
    """What another client received may be unknown to this one, or at another server."""
    if isinstance(file._source, Origin):
        receiver = file._source.connection
        return receiver.link is connection.link and receiver.headers == connection.headers
    return file._source is None


async def _can_read(connection: Connection, file: File) -> bool:
    """Asks for its last byte. Whatever else is wrong, the upload will mend or report."""
    request = v1.DownloadFileRequest(sha256=file.sha256, offset=max(0, file.size - 1))
    try:
        async for _ in connection.follow(request):
            pass
    except UnavailableError:
        raise
    except BatonError:
        return False
    return True


async def _messages(file: File) -> AsyncGenerator[v1.UploadFileRequest, None]:
    yield v1.UploadFileRequest(file=file._message)
    async with aclosing(file.apieces()) as pieces:
        async for piece in pieces:
            yield v1.UploadFileRequest(data=piece)
