"""Lets a handler use a pool of processes, which must inherit nothing of the worker."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

# What the signals that a worker has taken over did before.
_usual: dict[signal.Signals, Any] = {}
_forking = threading.local()


def keep_grpc_out_of_forks() -> None:
    """gRPC would restart its threads in a child, where they abort it. No child may call anyway."""
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


def is_import_by_pool() -> bool:
    """Whether `spawn` or `forkserver` is running the main module again, to find its functions."""
    return getattr(multiprocessing.current_process(), "_inheriting", False)


@contextmanager
def restored_in_forks(signals: Collection[signal.Signals]) -> Iterator[None]:
    """A pool ends its processes with SIGTERM, and waits for ever for one that catches it."""
    _usual.update({number: signal.getsignal(number) or signal.SIG_DFL for number in signals})
    try:
        yield
    finally:
        _usual.clear()


def _hold_signals() -> None:
    # Python drops a signal that reaches a child before its hooks have run.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(_usual))


def _release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _restore_signals() -> None:
    while _usual:
        signal.signal(*_usual.popitem())
    _release_signals()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_signals, after_in_parent=_release_signals, after_in_child=_restore_signals
    )
