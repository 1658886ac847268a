import pytest

from scaling.report import Finding, Goal, show


@pytest.mark.parametrize(
    ("finding", "cells"),
    [
        (Finding("m", 800, 1000, Goal("at least", 0.8)), "1,000 | 0.800 | at least 0.8 | yes"),
        (Finding("m", 799, 1000, Goal("at least", 0.8)), "1,000 | 0.799 | at least 0.8 | **no**"),
        (Finding("m", 4, 2, Goal("at most", 2)), "2.00 | 2.00 | at most 2 | yes"),
        (Finding("m", 1, 0.4, Goal("at most", 2)), "0.400 | 2.50 | at most 2 | **no**"),
        (Finding("m", 149, goal=Goal("under", 150)), "149 |  |  | under 150 | yes"),
        (Finding("m", 150, goal=Goal("under", 150)), "150 |  |  | under 150 | **no**"),
        (Finding("m", 1, 4), "4.00 | 0.250 |  | "),
    ],
)
def test_a_goal_judges_the_ratio_or_else_the_value(finding, cells, capsys):
    show([finding])
    assert capsys.readouterr().out.endswith(f"| {cells} |\n\n")
