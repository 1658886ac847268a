"""Says who may take a handoff."""

from collections.abc import Sequence, Set
from dataclasses import KW_ONLY, dataclass

from baton import v1

from ._periods import Period, duration

Names = Sequence[str] | Set[str]


@dataclass(frozen=True)
class Route:
    """A named agent, or any with all the capabilities. It fails if nobody accepts in time."""

    agent: str = ""
    _: KW_ONLY
    capabilities: Names = ()
    pickup_timeout: Period | None = None


OneRoute = str | Route | v1.Route
# Each of several routes is tried when the one before has failed.
To = OneRoute | Sequence[OneRoute]


def names(given: Names) -> list[str]:
    if isinstance(given, str):
        return [given]
    # A set has another order in each process, which would make this another send.
    return sorted(given) if isinstance(given, Set) else list(given)


def route(to: OneRoute) -> v1.Route:
    if isinstance(to, v1.Route):
        return to
    if isinstance(to, str):
        return v1.Route(agent=to)
    if not isinstance(to, Route):
        raise TypeError(f"a route is a name or a baton.Route, not {type(to).__name__}")
    written = v1.Route(agent=to.agent, capabilities=names(to.capabilities))
    if to.pickup_timeout is not None:
        written.pickup_timeout.FromTimedelta(duration("pickup_timeout", to.pickup_timeout))
    return written


def routes(to: To) -> list[v1.Route]:
    if isinstance(to, Sequence) and not isinstance(to, str):
        return [route(one) for one in to]
    return [route(to)]
