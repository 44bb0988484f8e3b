"""Tuning and the disk cache, from torch.compile."""

import json

import pytest
import torch

import hagane


def test_max_autotune_tunes_both_halves_once_and_changes_no_state(tmp_path, capfd):
    model = torch.nn.Sequential(torch.nn.Linear(33, 47), torch.nn.Tanh())
    x = torch.randn(21, 33)
    options = {"max_autotune": True, "tuning_file": tmp_path / "tuned.json", "tuning_seconds": 0.3}
    want = torch.autograd.grad(model(x).sum(), list(model.parameters()))
    for searches in (2, 0):
        torch.compiler.reset()
        random_state = torch.get_rng_state()
        loss = torch.compile(model, backend="hagane", options=options)(x).sum()
        torch.testing.assert_close(torch.autograd.grad(loss, list(model.parameters())), want, atol=1e-4, rtol=1e-4)
        assert torch.equal(torch.get_rng_state(), random_state)
        assert capfd.readouterr().err.count("before      after") == searches
    assert json.loads((tmp_path / "tuned.json").read_text())["records"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_autotune": True, "tuning_seconds": -1}, "tuning_seconds must be positive and finite"),
        ({"max_autotune": True, "tuning_seconds": "60s"}, "'tuning_seconds' takes a float"),
        ({"tuning_file": __file__}, "test_tuning.py: it is not valid JSON"),
    ],
)
def test_bad_tuning_options_are_explained(options, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.sin, backend="hagane", options=options)(torch.ones(3))


def test_a_new_kernel_goes_to_the_disk_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HAGANE_CACHE_DIR", str(tmp_path))
    torch.compile(lambda x: x.cos() * 1234.5, backend="hagane")(torch.ones(13))
    assert "(1 new, 0 from disk)" in str(hagane.explain())
    assert len(list(tmp_path.glob("kernels/*/*.kernel"))) == 1
