"""Runs a graph as a worker's handler."""

from collections.abc import Callable
from functools import cache
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.types import Command

from .._frameworks import Handler, current, unguarded
from .._job import AsyncJob
from ._models import guard_models
from ._questions import ask, question_in
from ._steps import GraphReplay
from ._tools import allowed, guard_tools, skips_the_guard


def agent_handler(
    graph: Pregel[Any, Any, Any, Any],
    *,
    context: Any = None,
    config: RunnableConfig | None = None,
    output: Callable[[Any], Any] | None = None,
) -> Handler:
    """A handler for `baton.worker`. Baton authorizes, counts and saves the graph's calls."""
    _check(graph)
    _guard_langchain()
    is_chat = "messages" in graph.channels
    output_of = output or (_last_answer if is_chat else lambda state: state)

    async def handle(payload: Any, job: AsyncJob) -> Any:
        replay = GraphReplay(job)
        # Each run replays from the start, so state from an earlier one would count twice.
        fresh = graph.copy({"checkpointer": InMemorySaver()})
        own: RunnableConfig = {"configurable": {"thread_id": job.id}, "callbacks": [_Tripwire()]}
        settings = merge_configs(config, own)
        states: list[Any] = []

        async def run(given: Any) -> Any:
            while True:
                result = await fresh.ainvoke(given, settings, context=context, version="v2")
                if not result.interrupts:
                    return result.value
                answers = {it.id: await ask(job, *question_in(it)) for it in result.interrupts}
                given = Command(resume=answers)
                replay.resume()

        async def answer(text: str) -> Any:
            if is_chat:
                states.append(await run({"messages": [HumanMessage(text)]}))
            elif not states:
                # With no messages there is nobody to tell of a refusal.
                states.append(await run({} if payload is None else payload))
            return output_of(states[-1])

        return await replay.converse(payload, answer)

    return handle


def _check(graph: object) -> None:
    if not isinstance(graph, Pregel):
        kind = type(graph).__name__
        raise TypeError(f"Baton cannot authorize a {kind}: it needs a compiled, local graph")
    if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
        raise ValueError("a breakpoint has no question for the sender: call interrupt() instead")
    for node in graph.nodes.values():
        for name, tool in getattr(node.bound, "tools_by_name", {}).items():
            if skips_the_guard(tool):
                raise TypeError(f"Baton cannot authorize {name}: override only _run and _arun")
    for _, inner in graph.get_subgraphs():
        _check(inner)


@cache
def _guard_langchain() -> None:
    guard_models()
    guard_tools()


def _last_answer(state: Any) -> Any:
    values = dict(state) if not hasattr(state, "__dataclass_fields__") else vars(state)
    if (structured := values.get("structured_response")) is not None:
        return structured
    return str(values["messages"][-1].text)


class _Tripwire(BaseCallbackHandler):
    """Stops a call that has come past the guards, as one on a thread with no context does."""

    raise_error = True
    run_inline = True

    def on_tool_start(self, serialized: dict[str, Any], *_: Any, **__: Any) -> None:
        if allowed.get() != serialized["name"]:
            raise unguarded(f"{serialized['name']}, which was called outside the graph's context")

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        if not current.get():
            raise unguarded("a model that was called outside the graph's context")

    def on_llm_start(self, *_: Any, **__: Any) -> None:
        raise unguarded("a completion model: use a chat model")
