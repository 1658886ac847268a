"""A new process must give each call the name that the dead one gave it."""

import pytest
from frameworks import careful, decide, tokens_by_model

PROGRAM = """
import os, signal, sys
import baton

def pay(amount: int) -> str:
    "Pays"
    print("paid")
    return "paid"

def reply(has_paid):
    if has_paid and "dies" in sys.argv:
        os.kill(os.getpid(), signal.SIGKILL)
    print("model")
"""
PYDANTIC_AI = """
from baton.pydantic_ai import agent_handler
from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

def model(messages, info):
    reply(has_paid := len(messages) > 1)
    part = TextPart("Done") if has_paid else ToolCallPart("pay", {"amount": 7})
    return ModelResponse([part], usage=RequestUsage(input_tokens=10))

agent = Agent(FunctionModel(model, model_name="small"), tools=[pay])
"""
LANGGRAPH = """
from baton.langgraph import agent_handler
from langchain.agents import create_agent
from langchain_core.language_models import ParrotFakeChatModel
from langchain_core.messages import AIMessage

class Model(ParrotFakeChatModel):
    model: str = "small"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        reply(has_paid := len(messages) > 1)
        calls = [] if has_paid else [{"name": "pay", "args": {"amount": 7}, "id": "call"}]
        usage = {"input_tokens": 10, "output_tokens": 0, "total_tokens": 10}
        return super()._generate([AIMessage("Done", tool_calls=calls, usage_metadata=usage)])

agent = create_agent(Model(), [pay])
"""
SERVE = "baton.worker(lease=3)(agent_handler(agent)).run()"


@pytest.mark.parametrize("agent", [PYDANTIC_AI, LANGGRAPH], ids=["pydantic_ai", "langgraph"])
def test_a_killed_worker_repeats_no_finished_call(server, sender, spawn, agent):
    first = spawn("analyst", "-c", PROGRAM + agent + SERVE, "dies")
    sent = sender.start("analyst", goal="Pay", tools=["pay"], envelope=careful())
    decide(server, sent, approve=True)
    assert first.stdout.read().split() == ["model", "paid"]
    second = spawn("analyst", "-c", PROGRAM + agent + SERVE)
    assert sent.result() == "Done"
    second.kill()
    assert second.stdout.read().split() == ["model"]
    assert tokens_by_model(sent) == {"small": 20}
