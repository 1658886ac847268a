from xml.etree import ElementTree

import pytest

from peers import chart, report, task
from peers.model import Figures, Guarantees, Outcome, Results, figure
from peers.targets import targets


def outcome(name, rate, p50, cpu, syncs=True):
    one, many = Figures(1, p50, 1, 1), Figures(rate, 1, cpu, 1)
    return Outcome(name, "1.0.0", "", Guarantees(syncs, name, ""), one, many)


RESULTS = Results(
    seconds=1,
    outcomes={
        "baton": outcome("Baton", rate=1000, p50=4, cpu=1),
        "restate": outcome("Restate", rate=500, p50=10, cpu=4),
        "temporal": outcome("Temporal", rate=2000, p50=1, cpu=1),
        "nats": outcome("<NATS>", rate=4000, p50=1, cpu=1, syncs=False),
    },
    round_trips_per_echo_call=0.09,
)


def test_the_task_and_its_result_have_the_stated_sizes():
    assert len(task.encode(task.TASK)) == 1024
    assert len(task.encode(task.answer(task.TASK))) == 250


def test_the_result_of_a_shortened_task_is_refused():
    task.check(task.answer(task.TASK))
    with pytest.raises(RuntimeError, match="wrong result"):
        task.check(task.answer({"text": task.TASK["text"][1:]}))


def test_targets_are_ratios_to_the_peers_that_sync():
    assert [(target.ratio, target.goal, target.is_met) for target in targets(RESULTS)] == [
        (0.09, "at least 0.12", False),
        (0.25, "at most 1/6", False),
        (0.4, "at most 0.35", False),
        (2, "above 1", True),
        (0.5, "above 1", False),
    ]


def test_a_run_of_one_system_reports_no_target():
    text = report.markdown(Results(1, {"baton": RESULTS.outcomes["baton"]}, None))
    assert "| Baton | 1.00 | 1,000 | 1.00 | 1.00 |" in text
    assert "targets" not in text


@pytest.mark.parametrize(
    ("value", "text"), [(0.06351, "0.0635"), (2, "2.00"), (99.96, "100"), (2471.4, "2,471")]
)
def test_figures_are_rounded(value, text):
    assert figure(value) == text


def test_bars_are_to_scale_and_a_peer_that_does_not_sync_is_marked():
    rates = ElementTree.fromstring(chart.svg(RESULTS)).find("{*}g")
    widths = [float(bar.get("width")) for bar in rates.findall("{*}rect")]
    assert [width / widths[0] for width in widths] == pytest.approx([1, 0.5, 2, 4], rel=0.01)
    assert "<NATS> (no fsync)" in rates.itertext()
