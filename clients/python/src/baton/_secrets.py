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


def _without_head(text: str, token: str) -> str:
    sizes = range(min(len(text), len(token)), _SHORTEST_PIECE - 1, -1)
    size = next((size for size in sizes if text.endswith(token[:size])), 0)
    return text[:-size] + _MARK if size else text


def _without_tail(text: str, token: str) -> str:
    sizes = range(min(len(text), len(token)), _SHORTEST_PIECE - 1, -1)
    size = next((size for size in sizes if text.startswith(token[-size:])), 0)
    return _MARK + text[size:] if size else text
