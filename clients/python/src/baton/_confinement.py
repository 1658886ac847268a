"""Keeps a worker's credentials, and the operator's, from the programs that it starts.

This is no sandbox: they can still read the files of their user.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# A `baton` command that finds this resource limit does not read `admin.token`. Children inherit a
# limit even with an emptied environment, and this one is too large to limit anything.
_MARK = 2**62 + 7470
# Python has no name for this limit, which Linux does not enforce.
_RLIMIT_LOCKS = 10
_PR_SET_DUMPABLE = 4
_SECRET_VARIABLES = (
    "BATON_TOKEN",
    "BATON_TOKEN_FILE",
    "BATON_CLIENT_KEY",
    "BATON_DATABASE",
    "BATON_DIRECT_DATABASE",
    "BATON_KEYRING",
    "BATON_TLS_KEY",
    "BATON_REMOTE_TOKEN",
    "BATON_MODEL_KEY",
)

_lock = threading.Lock()
_users = 0
_unmarked: int | None = None
_hidden: dict[str, str] = {}


def _renew_lock() -> None:
    """The thread that held it at a fork does not exist in the child."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def variable(name: str) -> str:
    """A variable of the environment, even while it is hidden from children."""
    with _lock:
        return os.environ.get(name, _hidden.get(name, ""))


@contextmanager
def confined() -> Iterator[None]:
    """Workers and handlers overlap, so the first confines the process and the last frees it."""
    global _users, _unmarked
    with _lock:
        if _users == 0:
            _unmarked = _swap_soft_limit(_MARK)
            _close_proc()
        _hidden.update({n: os.environ.pop(n) for n in _SECRET_VARIABLES if n in os.environ})
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                if _unmarked is not None:
                    _swap_soft_limit(_unmarked)
                while _hidden:
                    os.environ.setdefault(*_hidden.popitem())


def _close_proc() -> None:
    """`/proc` shows the environment that a process began with, whatever was removed since.

    It stays closed to all but root, because a command can outlive the worker that started it.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, *[ctypes.c_ulong(0)] * 4)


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
