"""Each agent framework, served by the Python package, with its real client and a real model."""

import asyncio

import agents
import pydantic_ai
import pytest
from baton import AsyncClient, langgraph, openai_agents, worker
from baton import pydantic_ai as baton_pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

TOKENS = 4


def with_openai_agents(model):
    client = AsyncOpenAI(base_url=model.url, api_key="none")
    agent = agents.Agent(
        name="greeter",
        model=agents.OpenAIChatCompletionsModel(model.name, client),
        model_settings=agents.ModelSettings(max_tokens=TOKENS, temperature=0),
    )
    return openai_agents.agent_handler(agent, run_config=agents.RunConfig(tracing_disabled=True))


def with_pydantic_ai(model):
    chat = OpenAIChatModel(model.name, provider=OpenAIProvider(base_url=model.url, api_key="none"))
    agent = pydantic_ai.Agent(chat, model_settings={"max_tokens": TOKENS, "temperature": 0})
    return baton_pydantic_ai.agent_handler(agent)


def with_langgraph(model):
    chat = ChatOpenAI(
        model=model.name, base_url=model.url, api_key="none", max_tokens=TOKENS, temperature=0
    )
    return langgraph.agent_handler(create_agent(chat))


@pytest.mark.parametrize("handler_for", [with_openai_agents, with_pydantic_ai, with_langgraph])
def test_a_retry_gets_the_models_answer_without_paying_again(baton, model, handler_for):
    handler, answers = handler_for(model), []

    async def fails_at_first(payload, job):
        answers.append(await handler(payload, job))
        if job.attempt == 1:
            raise ConnectionError
        return {"answer": answers[-1]}

    async def run():
        async with (
            AsyncClient(baton.address, token=baton.output("agent", "add", "greeter")) as greeter,
            AsyncClient(baton.address, token=baton.output("agent", "add", "guest")) as guest,
        ):
            serving = asyncio.create_task(worker(fails_at_first).serve(greeter))
            try:
                sent = await guest.start("greeter", goal="Say hello", returns=dict)
                await sent.result()
                return await sent.status()
            finally:
                serving.cancel()
                await asyncio.wait([serving])

    [used] = asyncio.run(run()).run_usage.models
    first, second = answers
    assert first == second != ""
    assert used.model == model.name
    assert used.usage.input_tokens > 0 and 0 < used.usage.output_tokens <= TOKENS
