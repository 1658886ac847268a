"""Each page with marked blocks does what it says."""

import re
import subprocess

import pytest

from pages import ROOT, marked_blocks
from reader import follow


def models(blocks):
    return {size for b in blocks for size in re.findall(r"model-server .*?(\d+M)", b.text)}


def pages():
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        if blocks := marked_blocks(path.read_text()):
            marks = [pytest.mark.model] if models(blocks) else []
            yield pytest.param(blocks, id=str(path.relative_to(ROOT)), marks=marks)


@pytest.fixture(params=list(pages()))
def blocks(request):
    # Here, because a download needs the user's proxies and has no time limit.
    for size in models(request.param):
        subprocess.run([ROOT / "scripts/model-server", "--install", size], check=True)
    return request.param


def test_page(blocks, tmp_path):
    follow(blocks, tmp_path)
