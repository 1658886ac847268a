import re
from collections import defaultdict
from contextlib import ExitStack

import pytest

from languages import CHOSEN, PROGRAMS, ROOT, TITLES
from rig import Program, Proxy, Server

# Every few replies, one is lost.
UNKIND = range(600, 6000)


class Scene:
    """A sender and a receiver of their own, whose programs go through a proxy."""

    def __init__(self, servers, cleanup, budgets=UNKIND):
        self.server, self.cleanup = servers[0], cleanup
        self.proxy = Proxy(servers, budgets)
        cleanup.callback(self.proxy.close)
        self.agent, self.token = self.server.agent()
        self.sender_token = self.server.agent()[1]
        self.sender = cleanup.enter_context(self.server.client(self.sender_token))
        self.admin = cleanup.enter_context(self.server.client())

    def work(self, language, concurrency=1, lease=30, grace=5, **variables):
        if "BATON_TOKEN_FILE" not in variables:
            variables.setdefault("BATON_TOKEN", self.token)
        return self._run(language, ["work", concurrency, lease, grace], variables)

    def send(self, language, mode, payload, *arguments, to=None, **variables):
        if "BATON_TOKEN_FILE" not in variables:
            variables.setdefault("BATON_TOKEN", self.sender_token)
        return self._run(language, [mode, to or self.agent, *arguments], variables, payload)

    def start(self, payload, **options):
        return self.sender.start(self.agent, payload, **options)

    def _run(self, language, arguments, variables, payload=None):
        variables = {"BATON_ADDR": f"http://{self.proxy.address}", **variables}
        program = Program(language, arguments, variables, payload)
        self.cleanup.callback(program.kill)
        return program


@pytest.fixture(params=CHOSEN)
def language(request):
    return request.param


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("data"))
    yield server
    server.stop(kill=True)


@pytest.fixture
def scene_on():
    with ExitStack() as cleanup:
        yield lambda *servers, **options: Scene(servers, cleanup, **options)


@pytest.fixture
def scene(server, scene_on):
    return scene_on(server)


@pytest.fixture(scope="module")
def shared_scenes(server):
    with ExitStack() as cleanup:
        yield defaultdict(lambda: Scene([server], cleanup))


@pytest.fixture
def served(shared_scenes, language):
    """A scene whose worker stays up from test to test, since some runtimes are slow to start."""
    is_new, scene = language not in shared_scenes, shared_scenes[language]
    if is_new:
        scene.worker = scene.work(language, concurrency=4)
    return scene


@pytest.fixture
def roomy(server, scene_on, language):
    """A served scene whose connections carry a piece of a file, but no whole one."""
    scene = scene_on(server, budgets=[700_000])
    scene.work(language)
    return scene


@pytest.fixture
def gate(tmp_path):
    """A handler that holds goes on once this exists."""
    return tmp_path / "gate"


FEATURES = defaultdict(dict)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" and (feature := item.get_closest_marker("feature")):
        passes, language = FEATURES[feature.args[0]], item.callspec.params["language"]
        passes[language] = passes.get(language, True) and report.passed
    return report


def table_of_features():
    rows = [["", *TITLES.values()], ["---"] * (len(TITLES) + 1)]
    for feature, passes in sorted(FEATURES.items()):
        rows.append([feature, *("yes" if passes.get(name) else "no" for name in TITLES)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def pytest_addoption(parser):
    parser.addoption("--check-docs", action="store_true", help="compare the table of features")


def pytest_sessionfinish(session):
    if session.config.getoption("check_docs") and set(CHOSEN) == set(PROGRAMS):
        manual = (ROOT / "docs/clients.md").read_text()
        if table_of_features() not in re.findall(r"(?m)(?:^\|.*\n)+", manual):
            print(f"\ndocs/clients.md should have this table:\n\n{table_of_features()}")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
