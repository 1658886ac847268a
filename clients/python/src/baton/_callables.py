"""Looks into a user's function."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from types import SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints


def body_of(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, partial):
        function = function.func
    return function if inspect.isroutine(function) else type(function).__call__


def innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    """The body under any decorators that say what they wrap."""
    while (inner := inspect.unwrap(function)) is not function or isinstance(inner, partial):
        function = inner.func if isinstance(inner, partial) else inner
    body: Callable[..., Any] = inspect.unwrap(body_of(function))
    return body


def resolved(annotation: Any, body: Callable[..., Any]) -> Any:
    """Reads this one alone, because others may name what is imported only for a type checker."""
    if annotation is inspect.Parameter.empty:
        return Any
    alone = SimpleNamespace(__annotations__={"value": annotation})
    names = getattr(inspect.unwrap(body), "__globals__", {})
    return get_type_hints(alone, names, include_extras=True)["value"]


def return_type(function: Callable[..., Any]) -> Any:
    """What a call gives, once it is awaited."""
    body = body_of(function)
    try:
        kind = resolved(inspect.signature(body).return_annotation, body)
    except ValueError:
        # Some built-in functions have no signature.
        return Any
    except NameError as error:
        raise TypeError(f"the return annotation cannot be read ({error}): give `returns`") from None
    return get_args(kind)[-1] if get_origin(kind) in (Awaitable, Coroutine) else kind
