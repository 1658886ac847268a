"""Joins Baton and the OpenAI Agents SDK. It needs the extra `openai-agents`."""

from ._remote import remote_agent, remote_tool
from ._serving import agent_handler

__all__ = ["agent_handler", "remote_agent", "remote_tool"]
