"""A file as a value, which is uploaded when it is sent and downloaded when it is read."""

import hashlib
import io
import os
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self

from pydantic_core import PydanticSerializationUnexpectedValue, SchemaSerializer, core_schema

from baton import v1

from . import _folders, _references, _sources
from ._loop import block_on, iterate
from ._opening import opened
from ._sources import Origin, Source

_origin: ContextVar[Origin | None] = ContextVar("origin", default=None)
_written: ContextVar[dict[str, "File"] | None] = ContextVar("written", default=None)


class File:
    """A file in a payload, a result or any other value. Make one from a path or from bytes.

    A path is read now for its digest, and again when it is sent.
    """

    # Pydantic looks for this on a value whose field has no type.
    __pydantic_serializer__: ClassVar[SchemaSerializer]
    _source: Source

    def __init__(
        self,
        source: str | os.PathLike[str] | bytes,
        /,
        *,
        name: str | None = None,
        media_type: str | None = None,
    ) -> None:
        if isinstance(source, bytes | bytearray | memoryview):
            self._source = content = bytes(source)
            name, size, sha256 = name or "", len(content), hashlib.sha256(content).hexdigest()
        else:
            self._source = path = Path(source).absolute()
            name, (size, sha256) = name or path.name, _sources.measure(path)
        media_type = media_type or _references.media_type_of(name)
        _references.check_labels(name, media_type)
        self._message = v1.File(name=name, media_type=media_type, size=size, sha256=sha256)

    @property
    def name(self) -> str:
        """Its sender's choice, so not safe as a path: use `save`."""
        return self._message.name

    @property
    def media_type(self) -> str:
        return self._message.media_type

    @property
    def size(self) -> int:
        return self._message.size

    @property
    def sha256(self) -> str:
        return self._message.sha256

    def open(self) -> BinaryIO:
        """A stream of its bytes, which cannot seek."""
        return opened(iterate(self.apieces()))

    def read(self) -> bytes:
        """All its bytes."""
        return _joined(iterate(self.apieces()))

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Puts it in the folder under its name, and gives its path. Nothing there is replaced."""
        return block_on(self.asave(folder))

    def apieces(self) -> AsyncGenerator[bytes, None]:
        """Its bytes, a piece at a time, for async code."""
        return _sources.pieces(self._message, self._source)

    async def aread(self) -> bytes:
        content = io.BytesIO()
        async for piece in self.apieces():
            content.write(piece)
        return content.getvalue()

    async def asave(self, folder: str | os.PathLike[str]) -> Path:
        return await _folders.save(self._message, self.apieces(), Path(folder))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self._message == other._message

    def __hash__(self) -> int:
        return hash((self.sha256, self.name))

    def __repr__(self) -> str:
        return f"<baton.File {self.name!r}, {self.size} bytes, {self.sha256[:12]}>"

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A connection holds a token, and cannot leave its process."""
        return file_at, (self._message, None if isinstance(self._source, Origin) else self._source)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        writer = core_schema.plain_serializer_function_ser_schema(_serialized, info_arg=True)
        return core_schema.no_info_plain_validator_function(validated, serialization=writer)

    @classmethod
    def __get_pydantic_json_schema__(cls, _schema: object, _handler: object) -> dict[str, Any]:
        return _references.json_schema()


def file_at(message: v1.File, source: Source) -> File:
    file = File.__new__(File)
    # A copy, because a part of a message would keep the whole in memory, and change with it.
    file._message, file._source = v1.File(), source
    file._message.CopyFrom(message)
    return file


@contextmanager
def received_from(origin: Origin | None) -> Iterator[None]:
    """The references that are read in this block can be opened."""
    token = _origin.set(origin)
    try:
        yield
    finally:
        _origin.reset(token)


@contextmanager
def collecting() -> Iterator[dict[str, File]]:
    """Gathers by digest the files that are written as JSON in this block."""
    files: dict[str, File] = {}
    token = _written.set(files)
    try:
        yield files
    finally:
        _written.reset(token)


def collect(file: File) -> v1.File:
    if not isinstance(file, File):
        raise TypeError(f"a file is a baton.File, not {type(file).__name__}")
    files = _written.get()
    if files is not None and (file.sha256 not in files or isinstance(file._source, bytes | Path)):
        files[file.sha256] = file
    return file._message


def validated(value: Any) -> File:
    """A string is never taken for a path, because a model or a stranger may have written it."""
    if isinstance(value, File):
        return value
    message = _references.read(value)
    # What is sent is read back as a check, and a validator may open the file then.
    twin = (_written.get() or {}).get(message.sha256)
    return file_at(message, twin._source if twin else _origin.get())


def _serialized(value: Any, info: core_schema.SerializationInfo) -> Any:
    if not isinstance(value, File):
        # A union then tries its next member.
        raise PydanticSerializationUnexpectedValue("expected a baton.File")
    return _references.write(collect(value)) if info.mode_is_json() else value


def _joined(pieces: Iterator[bytes]) -> bytes:
    """`bytes.join` would hold them twice."""
    content = io.BytesIO()
    content.writelines(pieces)
    return content.getvalue()


File.__pydantic_serializer__ = SchemaSerializer(File.__get_pydantic_core_schema__())
