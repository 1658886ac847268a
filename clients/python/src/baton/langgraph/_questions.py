"""Turns an interrupt into a question for the sender."""

import json
from dataclasses import replace
from itertools import count
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_SEND, RESUME
from langgraph.types import Interrupt

from .._job import AsyncJob
from ._steps import plain


def question_in(interrupt: Interrupt[Any]) -> tuple[str, bool]:
    """Its text, and whether it wants JSON."""
    value, schema = interrupt.value, interrupt.response_schema
    is_text = isinstance(value, str)
    text = value if is_text else json.dumps(plain(value), ensure_ascii=False, sort_keys=True)
    if schema:
        text += f"\n\nAnswer with JSON that fits this schema:\n{json.dumps(plain(schema))}"
    return text, bool(schema) or not is_text


async def ask(job: AsyncJob, question: str, wants_json: bool) -> Any:
    answer = await job.ask(question)
    try:
        value = json.loads(answer) if wants_json else answer
    except ValueError:
        return answer
    # To LangGraph, None is no answer.
    return answer if value is None else value


def answering(config: RunnableConfig, answers: list[Any]) -> RunnableConfig:
    """A config in which a tool's interrupts get these answers, in order.

    LangGraph matches answers by their place in the node, which shifts when a saved tool is skipped.
    """
    settings, left = config.get("configurable", {}), iter(answers)
    if CONFIG_KEY_SCRATCHPAD not in settings:
        return config
    scratchpad = replace(
        settings[CONFIG_KEY_SCRATCHPAD],
        resume=[],
        interrupt_counter=count().__next__,
        get_null_resume=lambda consume=False: next(left, None) if consume else None,
    )

    def send(writes: list[tuple[str, Any]]) -> None:
        settings[CONFIG_KEY_SEND]([write for write in writes if write[0] != RESUME])

    own = {CONFIG_KEY_SCRATCHPAD: scratchpad, CONFIG_KEY_SEND: send}
    return {**config, "configurable": settings | own}
