"""The tasks and their answers. They were written for Baton, and are model-labelled."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Task:
    goal: str
    payload: Any
    schema: dict[str, Any]
    answer: Any

    def is_answered_by(self, output: object) -> bool:
        """Letter case does not count, nor do further keys, which a schema can forbid."""
        return _matches(output, self.answer)


def load() -> list[Task]:
    lines = Path(__file__).with_name("tasks.jsonl").read_bytes().splitlines()
    return [Task(**json.loads(line)) for line in lines]


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _matches(given: object, known: object) -> bool:
    match given, known:
        case dict(), dict():
            return all(key in given and _matches(given[key], known[key]) for key in known)
        case list(), list():
            return len(given) == len(known) and all(map(_matches, given, known))
        case str(), str():
            return given.casefold() == known.casefold()
        case _:
            # In Python, True equals 1.
            return given == known and isinstance(given, bool) == isinstance(known, bool)
