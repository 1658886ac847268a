"""Marks a worker's process, so that no `baton` command that it starts reads `admin.token`.

The mark is a resource limit, because children inherit that even with an emptied environment.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# The `baton` command looks for this number. It is too large to limit anything.
_MARK = 2**62 + 7470
# Python has no name for this limit, which Linux does not enforce.
_RLIMIT_LOCKS = 10

_lock = threading.Lock()
_users = 0
_unmarked: int | None = None


@contextmanager
def marked() -> Iterator[None]:
    """Workers and handlers overlap, so the first sets the mark and the last takes it off."""
    global _users, _unmarked
    with _lock:
        if _users == 0:
            _unmarked = _swap_soft_limit(_MARK)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0 and _unmarked is not None:
                _swap_soft_limit(_unmarked)


def _swap_soft_limit(new: int) -> int | None:
    """Gives the old one, or None if the system or the hard limit does not allow the new."""
    if sys.platform != "win32":
        import resource

        limit = _RLIMIT_LOCKS if sys.platform == "linux" else resource.RLIMIT_FSIZE
        with suppress(ValueError, OSError):
            old, hard = resource.getrlimit(limit)
            resource.setrlimit(limit, (new, hard))
            return old
    return None
