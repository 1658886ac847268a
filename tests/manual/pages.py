"""Reads Markdown pages: their fenced blocks, and the marks on those."""

import re
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).resolve().parents[2]
FENCE = re.compile(
    r"^ *(?P<fence>`{3,})(?P<info>[^`\n]*)\n(?P<text>.*?)^ *(?P=fence)$", re.M | re.S
)


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    mark: str
    text: str


def all_blocks(markdown: str) -> list[Block]:
    blocks = []
    for found in FENCE.finditer(markdown):
        language, _, mark = found["info"].strip().partition(" ")
        line = markdown.count("\n", 0, found.start()) + 1
        blocks.append(Block(line, language, mark.strip(), dedent(found["text"])))
    return blocks


def marked_blocks(markdown: str) -> list[Block]:
    return [block for block in all_blocks(markdown) if block.mark]


def printed(page: str, heading: str) -> list[str]:
    """The text of each block between this heading and the next."""
    markdown = (ROOT / page).read_text()
    section = re.split(r"^##+ ", markdown.split(f"# {heading}\n")[1], flags=re.M)[0]
    return [block.text for block in all_blocks(section)]


def steps(*marked: tuple[str, str]) -> list[Block]:
    """The blocks of a page that has these fences and texts."""
    return marked_blocks("".join(f"```{info}\n{text}\n```\n\n" for info, text in marked))


def missing_lines(expected: str, output: str) -> list[str]:
    """The lines of `expected` that `output` lacks. Tables pad their columns, so spaces stretch."""

    def pattern(line: str) -> str:
        return ".*".join(r"[ \t]+".join(map(re.escape, part.split())) for part in line.split("…"))

    return [line for line in expected.splitlines() if not re.search(pattern(line), output)]
