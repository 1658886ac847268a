"""Saves a file under a name that a stranger chose, by the same rules as the `baton` command."""

import asyncio
import itertools
import os
import re
import uuid
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from pathlib import Path

from baton import v1

from ._sources import measure

# Leaves room for a number in what a file system takes as a name.
_COMPONENT_BYTES = 240


async def save(file: v1.File, pieces: AsyncGenerator[bytes, None], folder: Path) -> Path:
    wanted = await asyncio.to_thread(_place_for, file, folder)
    if earlier := await asyncio.to_thread(_saved_before, file, wanted):
        return earlier
    # It gets its name only once it is whole and has the right digest.
    partial = wanted.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with await asyncio.to_thread(partial.open, "xb") as opened:
            async with aclosing(pieces):
                async for piece in pieces:
                    await asyncio.to_thread(opened.write, piece)
            await asyncio.to_thread(opened.close)
        return await asyncio.to_thread(_give_name, partial, wanted)
    finally:
        await asyncio.to_thread(partial.unlink, missing_ok=True)


def _place_for(file: v1.File, folder: Path) -> Path:
    """Makes the folders on the way. A link is not followed, since it may lead anywhere."""
    *components, name = _components_of(file.name) or [file.sha256]
    folder.mkdir(parents=True, exist_ok=True)
    for component in components:
        folder = next(path for path in _numbered(folder / component) if _becomes_folder(path))
    return folder / name


def _components_of(name: str) -> list[str]:
    """None stays hidden, since other programs would obey a new `.ssh/config` or `.profile`."""
    if os.name == "nt":
        # There a colon names a drive.
        name = re.sub(r'[:*?"<>|]', "_", name)
    parts = (part for part in re.split(r"[/\\]", name) if part not in ("", ".", ".."))
    ends = (part.encode()[-_COMPONENT_BYTES:].decode(errors="ignore") for part in parts)
    return [re.sub(r"^\.", "_", end) for end in ends]


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    for number in itertools.count(2):
        yield path.with_name(f"{path.stem} ({number}){path.suffix}")


def _becomes_folder(path: Path) -> bool:
    with suppress(FileExistsError):
        path.mkdir()
    return path.is_dir() and not path.is_symlink()


def _saved_before(file: v1.File, wanted: Path) -> Path | None:
    """A handler that runs again then makes no second copy."""
    for path in itertools.takewhile(os.path.lexists, _numbered(wanted)):
        may_be_it = path.is_file() and not path.is_symlink() and path.stat().st_size == file.size
        with suppress(OSError):
            if may_be_it and measure(path) == (file.size, file.sha256):
                return path
    return None


def _give_name(partial: Path, wanted: Path) -> Path:
    return partial.replace(next(filter(_is_claimed, _numbered(wanted))))


def _is_claimed(path: Path) -> bool:
    """A rename would replace what another process has made since the last look."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
