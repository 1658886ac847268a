"""The JSON object that stands for a file, and the labels in it."""

import mimetypes
import re
from pathlib import PurePath
from typing import Any

from baton import v1

KEY = "baton_file"
_DIGEST = "[0-9a-f]{64}"
_LABEL_BYTES = 256

# The machine's own table is left out, so that a run elsewhere writes the same JSON.
# Those that are added are missing from some versions of Python.
_MEDIA_TYPES = mimetypes.MimeTypes().types_map[True] | {
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".gz": "application/gzip",
    ".js": "text/javascript",
    ".md": "text/markdown",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ".webp": "image/webp",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
}


def media_type_of(name: str) -> str:
    return _MEDIA_TYPES.get(PurePath(name).suffix.lower(), "application/octet-stream")


def check_labels(*labels: object) -> None:
    for label in labels:
        is_text = isinstance(label, str) and not re.search("[\0-\x1f\x7f-\x9f\ud800-\udfff]", label)
        if not is_text or len(str(label).encode()) > _LABEL_BYTES:
            raise ValueError(
                f"a file's name and media type are each text of at most {_LABEL_BYTES} bytes, "
                "with no control character"
            )


def json_schema() -> dict[str, Any]:
    return {
        "type": "object",
        "description": "A stored file. Copy the object of an existing one unchanged.",
        "properties": {
            KEY: {"type": "string", "pattern": f"^{_DIGEST}$"},
            "size": {"type": "integer", "minimum": 0},
            "name": {"type": "string"},
            "media_type": {"type": "string"},
        },
        "required": [KEY, "size"],
        "additionalProperties": False,
    }


def write(file: v1.File) -> dict[str, Any]:
    return {KEY: file.sha256, "size": file.size, "name": file.name, "media_type": file.media_type}


def read(value: Any) -> v1.File:
    match value:
        case {"baton_file": str(sha256), "size": size, **labels} if (
            re.fullmatch(_DIGEST, sha256)
            and type(size) is int
            and 0 <= size < 1 << 64
            and labels.keys() <= {"name", "media_type"}
        ):
            check_labels(*labels.values())
            name, media_type = value.get("name", ""), value.get("media_type", "")
            return v1.File(sha256=sha256, size=size, name=name, media_type=media_type)
    raise ValueError(
        "a file is a baton.File, or an object with `baton_file`, `size`, `name` and `media_type`"
    )
