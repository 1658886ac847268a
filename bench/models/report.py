"""The table, and the aims that a run must meet."""

from collections.abc import Iterator, Mapping, Sequence

from .tasks import compact
from .ways import BASELINES, PROMPT, WORKER, Outcome

# By model, then by way.
Results = Mapping[str, Mapping[str, Sequence[Outcome]]]


def markdown(results: Results) -> str:
    lines = ["| Model | Way | Tasks | Completed | Right |", "|---|---|---|---|---|"]
    for model, ways in results.items():
        for way, outcomes in ways.items():
            counts = f"{len(outcomes)} | {_completed(outcomes)} | {_right(outcomes)}"
            lines.append(f"| {model} | {way} | {counts} |")
    return "\n".join(lines)


def missed_aims(results: Results) -> Iterator[str]:
    for model, ways in results.items():
        completed, tasks = _completed(ways[WORKER]), len(ways[WORKER])
        if completed < tasks:
            yield f"{model}: {WORKER} completed {completed} of {tasks}"
        floor = max(_right(ways[way]) for way in BASELINES)
        for way in (PROMPT, WORKER):
            if (right := _right(ways[way])) < floor:
                yield f"{model}: {way} got {right} right, and a bare prompt {floor}"


def wrong_answer(outcome: Outcome) -> str:
    given = " ".join(outcome.text.split())
    return f"  {outcome.task.goal}\n    wanted {compact(outcome.task.answer)}\n    got    {given}"


def _completed(outcomes: Sequence[Outcome]) -> int:
    return sum(outcome.completed for outcome in outcomes)


def _right(outcomes: Sequence[Outcome]) -> int:
    return sum(outcome.right for outcome in outcomes)
