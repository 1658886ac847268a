"""Keeps a lease's tokens out of what is recorded and logged."""

from baton import v1

_MARK = "[secret]"
# A token that is only a word is a stand-in, and may well be ordinary text.
_SHORTEST_TOKEN = 8
_SHORTEST_PIECE = 6


class Secrets:
    def __init__(self, lease: v1.Lease) -> None:
        tokens = sorted([lease.token, lease.user_token], key=len, reverse=True)
        self._tokens = [token for token in tokens if len(token) >= _SHORTEST_TOKEN]

    def are_in(self, text: str) -> bool:
        return any(token in text for token in self._tokens)

    def redacted(self, text: str) -> str:
        for token in self._tokens:
            text = text.replace(token, _MARK)
        # Pydantic and reprlib quote a long value as its two ends, with dots between them.
        pieces = text.split("...")
        for token in self._tokens:
            pieces[:-1] = [_without_head(piece, token) for piece in pieces[:-1]]
            pieces[1:] = [_without_tail(piece, token) for piece in pieces[1:]]
        return "...".join(pieces)

    def clipped(self, text: str, limit_bytes: int) -> str:
        """Redaction comes first, because a token that was cut would not be found."""
        return self.redacted(text).encode(errors="replace")[:limit_bytes].decode(errors="ignore")

    def open_end(self, text: str) -> str:
        """The longest end of the text with which a token begins."""
        ends = (
            text[start:]
            for token in self._tokens
            for start in range(max(0, len(text) - len(token)), len(text))
            if text[start] == token[0] and token.startswith(text[start:])
        )
        return max(ends, key=len, default="")


class StreamRedactor:
    """Redacts a text that comes in pieces, where a token may lie across several."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        # What may be the start of a token, and how much of that has been dealt with.
        self._open_end = ""
        self._passed = 0

    def passed(self, piece: str, is_last: bool) -> str:
        """What can be shown now."""
        text = self._secrets.redacted(self._open_end + piece)
        start = self._passed if text.startswith(self._open_end[: self._passed]) else 0
        self._open_end = self._secrets.open_end(text)
        # A few letters give nothing away, and to hold them back would make words stutter.
        if len(self._open_end) < _SHORTEST_PIECE:
            self._passed = len(self._open_end)
            return text[start:]
        end = len(text) - len(self._open_end)
        self._passed = len(self._open_end) if is_last else max(0, start - end)
        return text[start:end] + (_MARK if is_last and start < len(text) else "")


def _without_head(text: str, token: str) -> str:
    sizes = range(min(len(text), len(token)), _SHORTEST_PIECE - 1, -1)
    size = next((size for size in sizes if text.endswith(token[:size])), 0)
    return text[:-size] + _MARK if size else text


def _without_tail(text: str, token: str) -> str:
    sizes = range(min(len(text), len(token)), _SHORTEST_PIECE - 1, -1)
    size = next((size for size in sizes if text.startswith(token[-size:])), 0)
    return _MARK + text[size:] if size else text
