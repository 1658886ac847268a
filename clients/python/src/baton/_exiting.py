"""Ends a process that a stuck handler would keep alive after its worker has stopped."""

import atexit
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from ._lease import log
from ._run import Run

_SECONDS_TO_EXIT = 5.0


def exit_timer() -> threading.Timer:
    """Once it is started, it ends the process unless it is cancelled in time."""
    timer = threading.Timer(_SECONDS_TO_EXIT, _exit)
    timer.daemon = True
    return timer


def guard_exit(runs: Sequence[Run]) -> None:
    """At its exit Python waits for every pool's threads, and a handler may be stuck in a pool."""

    def at_exit() -> None:
        if not all(run.outcome.done() for run in runs):
            timer = exit_timer()
            # This runs once the threads have ended, so that the program's own exit hooks get time.
            atexit.register(timer.cancel)
            timer.start()

    # Python has no public hook that runs before it waits for threads.
    if register := getattr(threading, "_register_atexit", None):
        with suppress(RuntimeError):
            register(at_exit)


def _exit() -> None:
    try:
        log.error("the worker has stopped, but a handler is stuck: exiting without cleanup")
        sys.stdout.flush()
    finally:
        os._exit(1)
