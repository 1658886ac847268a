"""The programs in docs/frameworks.md, with their real frameworks and a scripted model."""

import pytest

from pages import printed, steps
from reader import follow
from services import model_that_calls, serving

PAGE = "docs/frameworks.md"
LINES = ["ERROR disk full", "retrying", "ERROR disk full"]
ANALYST = (
    ("sh run", "cp examples/python/{models,worker}.py ."),
    ("sh run", "baton agent add analyst >analyst.token"),
    ("sh background", "BATON_TOKEN_FILE=analyst.token python worker.py"),
)


@pytest.fixture
def follow_with(tmp_path):
    def run(model, *blocks):
        with serving(model) as url:
            # The Agents SDK would send its traces to OpenAI, whatever the base URL.
            settings = f"OPENAI_BASE_URL={url} OPENAI_API_KEY=none OPENAI_AGENTS_DISABLE_TRACING=1"
            follow(steps(("sh run", f"export {settings}"), *blocks), tmp_path)

    return run


def served(program):
    """Runs the program as the agent `clerk`."""
    return (
        ("python file=clerk.py", program),
        ("sh run", "baton agent add clerk >clerk.token"),
        ("sh background", "BATON_TOKEN_FILE=clerk.token python clerk.py"),
    )


def send(*tools):
    """Sends to `clerk` as `supervisor`, and keeps the handoff's id in $id."""
    allowed = " ".join(f"--tool {tool}" for tool in tools)
    command = f"baton send --as supervisor --to clerk --goal Work --timeout 60s {allowed}"
    return "sh run", f"baton agent add supervisor\nid=$({command})"


def allowed(tool):
    """Baton has a record that it allowed `clerk` to call the tool."""
    return (
        ("sh run", "id=$(baton list --sender supervisor --json | jq -r '.handoffs[0].id')"),
        ("sh run", "baton watch $id"),
        ("text output", f"clerk tool call allowed: {tool}"),
    )


def test_a_pydantic_ai_agent_pays_once_baton_allows_it(follow_with):
    program, commands = printed(PAGE, "Serve an agent")
    follow_with(
        model_that_calls("pay", invoice=5531),
        ("python file=clerk.py", program),
        ("sh run", commands),
        ("text output", "The tool said: Invoice 5531 is paid"),
        *allowed("pay"),
    )


def test_a_langchain_agent_reads_the_analysts_count(follow_with):
    [program] = printed(PAGE, "Call a Baton agent as a tool")
    follow_with(
        model_that_calls("analyst", lines=LINES),
        *ANALYST,
        ("python file=triage.py", program),
        ("sh run", "BATON_TOKEN=$(baton agent add triage) python triage.py"),
        ("text output", 'The tool said: {"errors":…2}'),
    )


def test_a_langgraph_interrupt_asks_the_sender(follow_with):
    [program] = printed(PAGE, "LangGraph")
    follow_with(
        model_that_calls("pay", invoice=5531),
        *served(program),
        send("pay"),
        ("sh run", "baton wait $id || true"),
        ("text output", '"question": "Which card?"'),
        ("sh run", "baton answer $id Visa\nbaton wait $id --output"),
        ("text output", "The tool said: Paid with Visa"),
        *allowed("pay"),
    )


def test_an_agents_sdk_agent_calls_the_analyst_as_a_tool(follow_with):
    [program] = printed(PAGE, "OpenAI Agents SDK")
    follow_with(
        model_that_calls("analyst", lines=LINES),
        *ANALYST,
        *served(program),
        send("analyst"),
        ("sh run", "baton wait $id --output"),
        ("text output", 'The tool said: {"errors":…2}'),
        *allowed("analyst"),
    )


def test_an_agents_sdk_agent_hands_its_run_to_the_analyst(follow_with):
    [program] = printed(PAGE, "OpenAI Agents SDK")
    follow_with(
        model_that_calls("transfer_to_analyst", lines=LINES),
        *ANALYST,
        *served(program),
        send(),
        ("sh run", "baton wait $id --output | jq -e '. == {errors: 2}'"),
    )
