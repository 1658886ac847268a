"""The calls that stream their reply, and how each goes on from where it broke."""

from typing import Any

from baton import v1

Resumable = v1.StreamProgressRequest | v1.StreamTreeRequest | v1.DownloadFileRequest

METHODS: dict[type[Resumable], tuple[str, Any]] = {
    v1.StreamProgressRequest: (
        "/baton.v1.HandoffService/StreamProgress",
        v1.StreamProgressResponse,
    ),
    v1.StreamTreeRequest: ("/baton.v1.HandoffService/StreamTree", v1.StreamTreeResponse),
    v1.DownloadFileRequest: ("/baton.v1.FileService/DownloadFile", v1.DownloadFileResponse),
}


def advance(request: Resumable, message: Any) -> Any:
    """Moves the request past the message. Gives what a reader wants of it: None of a keepalive."""
    if isinstance(request, v1.DownloadFileRequest):
        request.offset += len(message.data)
        return message.data
    if isinstance(request, v1.StreamTreeRequest):
        request.after_cursor = message.cursor or request.after_cursor
        return message if message.HasField("event") else None
    if not message.HasField("event"):
        return None
    request.after_sequence = message.event.sequence
    return message.event
