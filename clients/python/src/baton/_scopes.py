"""Knows which `once` a piece of code runs in, and which tool calls a replay would make again."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from ._endings import leaves


@dataclass(eq=False)
class Scope:
    # Empty for the handler itself.
    name: str
    # A tool call was allowed in it, and no saved result inside it covers that call.
    has_call: bool = False
    is_saved: bool = False
    # What came out of a `once` inside it, and so speaks only for that one.
    inner_errors: list[BaseException] = field(default_factory=list)


class Scopes:
    def __init__(self) -> None:
        self._handler = Scope("")
        self._current: ContextVar[Scope | None] = ContextVar("once", default=None)
        self._open: set[Scope] = set()

    def enter_handler(self) -> None:
        self._current.set(self._handler)

    @contextmanager
    def enter(self, scope: Scope) -> Iterator[None]:
        outers, token = self._around(), self._current.set(scope)
        self._open.add(scope)
        try:
            yield
        except BaseException as error:
            for outer in outers:
                if outer is not self._handler:
                    outer.inner_errors += leaves(error)
            raise
        finally:
            for outer in outers:
                outer.has_call |= scope.has_call and not scope.is_saved
            self._open.discard(scope)
            self._current.reset(token)

    def name(self) -> str:
        return (self._current.get() or self._handler).name

    def in_doubt(self) -> frozenset[Scope]:
        """A new thread has no context, so it could be working for any `once` that is under way."""
        return frozenset() if self._current.get() else frozenset(self._open)

    def note_call(self) -> None:
        for scope in self._around():
            scope.has_call = True

    def has_unsaved_call(self) -> bool:
        return any(scope.has_call for scope in [*self._open, self._handler])

    def _around(self) -> list[Scope]:
        return [self._current.get() or self._handler, *self.in_doubt()]
