"""The command line of bench/models/run."""

import argparse
import sys
from subprocess import TimeoutExpired

from peers.process import interruptibly

from . import llama, report, server, tasks
from .process import RigError
from .ways import WAYS, Outcome


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/models/run",
        description="Gives small tasks to real models in several ways, and prints Markdown. "
        "Exits 1 unless the model worker completes every task, and both of Baton's ways get at "
        "least as many right as a bare prompt.",
        epilog="BATON_BIN names Baton's binary, which is otherwise target/debug/baton.",
    )
    parser.add_argument(
        "sizes", nargs="+", choices=llama.SIZES, metavar="SIZE", help="SmolLM2's: %(choices)s"
    )
    parser.add_argument("--wrong", action="store_true", help="print each wrong answer on stderr")
    parser.add_argument(
        "--threads",
        type=int,
        default=-1,
        metavar="N",
        help="the model's threads (default: llama-server chooses)",
    )
    return parser.parse_args()


def _measure(baton: server.Server, model: llama.Model, wrong: bool) -> dict[str, list[Outcome]]:
    outcomes: dict[str, list[Outcome]] = {way: [] for way in WAYS}
    for way, attempt in WAYS.items():
        print(f"{model.name}: {way}", file=sys.stderr)
        for task in tasks.load():
            outcome = attempt(baton, model, task)
            outcomes[way].append(outcome)
            if wrong and not outcome.right:
                print(report.wrong_answer(outcome), file=sys.stderr)
    return outcomes


def _run(arguments: argparse.Namespace) -> report.Results:
    binary = server.find_binary()
    sizes = dict.fromkeys(arguments.sizes)
    # All before the first task, so that a failed download does not waste a run.
    for size in sizes:
        llama.install(size)
    results = {}
    with server.private(binary) as baton:
        for size in sizes:
            with llama.served(size, "--threads", str(arguments.threads)) as model:
                results[model.name] = _measure(baton, model, arguments.wrong)
    return results


def _main() -> None:
    try:
        results = _run(_arguments())
    except (RigError, OSError, TimeoutExpired) as error:
        sys.exit(f"bench/models/run: {error}")
    print(report.markdown(results))
    if missed := list(report.missed_aims(results)):
        sys.exit("\n".join(missed))


if __name__ == "__main__":
    interruptibly(_main)
