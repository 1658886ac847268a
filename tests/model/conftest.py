import pytest

from models import llama, server


@pytest.fixture(scope="session")
def model():
    # Threads that wait for each other are very slow on a busy machine.
    with llama.served("135M", "--threads", "1") as served:
        yield served


@pytest.fixture
def baton():
    with server.private(server.find_binary()) as running:
        yield running
