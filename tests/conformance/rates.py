"""What bench/sdks runs: each language's program sends to its own, with no proxy between."""

import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

from languages import CHOSEN, PROGRAMS, TITLES
from rig import Program, Server, order

SENDS, CONCURRENCY, RUNS = 4000, 64, 3


def rate(language):
    with TemporaryDirectory() as folder:
        server, programs = Server(Path(folder)), []
        try:
            (agent, token), (_, senders_token) = server.agent(), server.agent()
            for arguments, own in [
                (["work", CONCURRENCY, 60, 5], token),
                (["flood", agent, SENDS, CONCURRENCY], senders_token),
            ]:
                variables = {"BATON_ADDR": server.address, "BATON_TOKEN": own}
                programs.append(Program(language, arguments, variables, order()))
            per_second = float(programs[-1].says("rate"))
            assert len(programs[-1].said("done")) == SENDS
            return per_second
        finally:
            for program in programs:
                program.kill()
            server.stop()


# The suite keeps Java from optimizing, so that it starts sooner.
PROGRAMS["java"].remove("-XX:TieredStopAtLevel=1")
print("| SDK | Round trips a second |\n|---|---|")
for language in CHOSEN:
    print(f"| {TITLES[language]} | {statistics.median(rate(language) for _ in range(RUNS)):,.0f} |")
