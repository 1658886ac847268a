"""Joins Baton and Pydantic AI. It needs the extra `pydantic-ai`."""

from ._remote import remote_tool
from ._serving import agent_handler

__all__ = ["agent_handler", "remote_tool"]
