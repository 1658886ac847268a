import pytest

from scaling.costs import Cost, Growth


def costs(ms, *cpu_ms):
    return [Cost(ms, cpu) for cpu in cpu_ms]


@pytest.mark.parametrize(
    ("much", "cell", "is_met"),
    [
        (costs(3, 1, 1, 1, 1, 1), "1.50 (1.00)", True),
        (costs(4, 1, 1, 1, 1, 1), "**2.00 (1.00), 2.00 to 4.00 ms**", False),
        (costs(2, 2, 2, 2, 2, 90), "**1.00 (2.00), 2.00 to 2.00 ms**", False),
        (costs(2, 1, 1, 2, 9, 9), "1.00", True),
        (costs(2, 0, 0, 0, 0, 0), "1.00", True),
    ],
)
def test_latency_is_always_judged_and_cpu_where_it_is_steady(much, cell, is_met):
    growth = Growth(costs(2, 1, 1, 1, 1, 1), much)
    assert (growth.cell(), growth.is_met) == (cell, is_met)
