"""Every relative link in the repository's Markdown leads to a file, and to a heading in it."""

import re
import subprocess
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

from pages import FENCE, ROOT

LINK = re.compile(r"""\]\(<?([^)\s>]+)|^\[[^\]]+\]: +(\S+)|\b(?:src|href)="([^"]+)""", re.M)


def anchors(path: Path) -> set[str]:
    """As GitHub makes them."""
    prose = FENCE.sub("", path.read_text())
    found, seen = set(re.findall(r'<a (?:id|name)="([^"]+)"', prose)), Counter()
    for heading in re.findall(r"^#+ +(.*?) *$", prose, re.M):
        words = re.sub(r"\]\([^)]*\)", "", heading).lower()
        slug = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
        found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return found


def broken_links(page: Path) -> list[str]:
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    broken = []
    for link in map("".join, LINK.findall(prose)):
        if re.match(r"[a-z][a-z0-9+.-]*:", link):
            continue
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (
            anchor and target.suffix == ".md" and anchor not in anchors(target)
        ):
            broken.append(link)
    return broken


def test_every_link_resolves():
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.md"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    pages = [name for name in names if (ROOT / name).is_file()]
    assert "README.md" in pages
    broken = [f"{name}: {link}" for name in pages for link in broken_links(ROOT / name)]
    assert not broken, "\n".join(broken)


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `baton work`'s flags\n# Twice\n# Twice\n```sh\n# comment [a](code.md)\n```\n"
        "[a](#baton-works-flags) [b](page.md#twice-1) [c](https://example.com/#x) `[d](span.md)`\n"
        "[e](gone.md) [f](#comment) ![g](gone.png)\n"
    )
    assert broken_links(page) == ["gone.md", "#comment", "gone.png"]
