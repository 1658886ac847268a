"""Joins Baton and LangGraph. It needs the extra `langgraph`."""

from ._remote import remote_tool
from ._serving import agent_handler

__all__ = ["agent_handler", "remote_tool"]
