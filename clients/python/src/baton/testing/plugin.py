"""The pytest plugin."""

from collections.abc import Iterator

import pytest

from ._server import Server


@pytest.fixture
def baton_server() -> Iterator[Server]:
    """A private Baton server, which is gone after the test."""
    with Server() as server:
        yield server
