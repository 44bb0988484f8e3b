"""What `make bench` makes of its figures."""

from xml.etree import ElementTree

import pytest

from bench import chart, tables
from bench.results import OURS, PEERS, Row, Run, Timing


def timing(*rounds, error=0.0):
    return Timing(first_call=1.0, error=error, rounds=list(rounds))


@pytest.fixture
def run():
    matmul = {"eager": timing(4e-3, 8e-3), "inductor": timing(3e-3, 6e-3), "hagane": timing(2e-3, 4e-3)}
    softmax = {"eager": timing(1e-3), "hagane": timing(2e-3), "hagane-max": timing(1e-4, error=0.1)}
    crashed = {"eager": timing(1e-3), "hagane": Timing(problem="status 1")}
    return Run(
        "A <fast> CPU",
        [
            Row("matmul", "contraction", 150_000_000, 1000, 100e9, 10e9, matmul),
            Row("softmax", "fusion", 0, 5_000_000, 90e9, 10e9, softmax),
            Row("crashed", "training", 0, 1000, 90e9, 10e9, crashed),
        ],
    )


def test_ratios_are_paired_by_round_and_wrong_results_never_count(run):
    assert [row.speedup(OURS, PEERS) for row in run.rows] == pytest.approx([1.5, 0.5, 0])


def test_the_table_shows_losses_failures_and_the_tighter_limit(run):
    lines = tables.markdown(Run.from_json(run.to_json())).splitlines()
    assert "| matmul | 6.00 | 4.50 | **3.00** |  | 1.50x | 50% of FMA |" in lines
    assert "| softmax | **1.00** |  | 2.00 | wrong | 0.50x | 25% of bandwidth |" in lines
    assert "| crashed | **1.00** |  | failed |  | 0.00x |  |" in lines


def test_the_chart_is_well_formed_and_labels_every_bar(run):
    labels = list(ElementTree.fromstring(chart.svg(run)).itertext())
    assert {"A <fast> CPU", "matmul", "1.50x", "0.50x", "failed"} <= set(labels)
