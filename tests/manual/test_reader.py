"""The marks mean what README.md says, and a page that is wrong fails."""

import pytest

from pages import steps
from reader import PageError, follow


def test_blocks_share_a_shell_a_folder_and_a_server(tmp_path):
    blocks = steps(
        ("sh", "exit 1"),
        ("sh file=greet", "#!/bin/sh\necho hello there"),
        ("sh run", "name=greeter\nbaton agent add $name"),
        ("sh background", "baton work --as $name -- ./greet"),
        ("text output", "waiting for work"),
        ("sh run", "baton send --as $name --to $name --goal Greet --output"),
        ("text output", "he…  there"),
    )
    follow(blocks, tmp_path)


@pytest.mark.parametrize(
    ("blocks", "complaint"),
    [
        ([("sh run", "false\ntrue")], "line 1: the block ended the shell: exit 1"),
        ([("sh run", "echo one"), ("text output", "two")], "lacks"),
        ([("sh background", "echo one"), ("text output", "two")], "lacks"),
        ([("sh rnu", "true")], "is no mark"),
        ([("sh file=examples/new.sh", "true")], "outside the page's folder"),
    ],
)
def test_a_wrong_page_fails(blocks, complaint, tmp_path):
    with pytest.raises(PageError, match=complaint):
        follow(steps(*blocks), tmp_path)
