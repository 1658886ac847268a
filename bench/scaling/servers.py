"""New, empty Baton servers."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from peers.model import MANY, Trial
from peers.systems.baton_server import Server, serving

from .plan import Plan, scratch
from .postgres import Postgres, cluster

Start = Callable[[Plan], AbstractAsyncContextManager[Server]]


@asynccontextmanager
async def on_sqlite(plan: Plan) -> AsyncIterator[Server]:
    async with with_settings(plan, {}) as server:
        yield server


@asynccontextmanager
async def on_postgres(plan: Plan) -> AsyncIterator[Server]:
    async with cluster() as postgres, on_cluster(plan, postgres) as server:
        yield server


STARTS: Mapping[str, Start] = {"sqlite": on_sqlite, "postgres": on_postgres}


def on_cluster(plan: Plan, postgres: Postgres) -> AbstractAsyncContextManager[Server]:
    return with_settings(plan, {"BATON_DATABASE": postgres.url})


@asynccontextmanager
async def with_settings(plan: Plan, settings: Mapping[str, str]) -> AsyncIterator[Server]:
    with scratch() as folder:
        async with serving(Trial(plan.program, folder, MANY, plan.seconds(5)), settings) as server:
            yield server
