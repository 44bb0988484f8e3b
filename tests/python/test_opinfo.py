"""A slice of PyTorch's OpInfo database: an entry or two for each kind of lowering. `make opinfo` runs them all."""

import os

import pytest
import torch
from tests.python.device import cpu_only, gpu_only
from tests.python.opinfo import workers
from tests.python.opinfo.check import check_entry
from tests.python.opinfo.entries import Plan
from tests.python.opinfo.verdict import Status, Verdict

from hagane._registry import LOWERINGS

SLICE = """
    addcdiv div.floor_rounding linspace as_strided_scatter diagonal_scatter unfold cat rot90 block_diag
    std_mean renorm cdist nn.functional.pdist __getitem__ gather index_put index_reduce.mean scatter_reduce.amax
    masked_scatter nonzero cumprod nanmedian mode searchsorted histc tril_indices
    nn.functional.pad.reflect nn.functional.pixel_shuffle nn.functional.unfold nn.functional.grid_sample
"""


@cpu_only
def test_a_slice_compiles_with_no_fallback_and_matches_eager():
    verdicts = dict(workers.check_entries(SLICE.split(), Plan(samples=2, other_samples=1)))
    assert not {name: verdict for name, verdict in verdicts.items() if verdict.status != Status.MATCHES}


@gpu_only
@pytest.mark.parametrize("name", SLICE.split())
def test_an_entry_matches_eager_on_the_gpu(name):
    with torch.device("cpu"):  # the samples name their devices
        verdict = check_entry(name, Plan(samples=2, other_samples=1))
    assert verdict.status == Status.MATCHES, verdict.detail


@cpu_only
def test_what_is_not_compiled_or_not_comparable_is_not_counted():
    expected = {"linalg.det": Status.FALLS_BACK, "randn": Status.UNCOMPARED, "equal": Status.UNTRACED}
    verdicts = workers.check_entries(list(expected), Plan(samples=2, other_samples=0))
    assert {name: verdict.status for name, verdict in verdicts} == expected


@cpu_only
def test_a_wrong_lowering_is_noticed(monkeypatch):
    monkeypatch.setitem(LOWERINGS, torch.ops.aten.tanh_backward.default, lambda _call, gradient, _y: gradient)
    ((_, verdict),) = workers.check_entries(["tanh"], Plan(samples=1, other_samples=0))
    assert verdict.status == Status.WRONG and "gradient" in verdict.detail


@cpu_only
def test_a_crash_costs_only_its_entry(monkeypatch):
    monkeypatch.setattr(workers, "check_entry", lambda name, _: os._exit(9) if name == "b" else Verdict(Status.MATCHES))
    statuses = [verdict.status for _, verdict in workers.check_entries(["a", "b", "c"], Plan())]
    assert statuses == [Status.MATCHES, Status.CRASHES, Status.MATCHES]
