"""Runs handlers against a private server. With pytest, the fixture `baton_server` gives one."""

from ._server import Server

__all__ = ["Server"]
