"""What tests/programs/distributed_gpt.cpp trains, in one process of PyTorch."""

import functools
import os
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ["HAGANE_BIN"]).resolve()
STEPS = 20
twin = SimpleNamespace(**runpy.run_path(str(ROOT / "examples/char_gpt/model.py")))


@functools.cache
def reference() -> SimpleNamespace:
    torch.manual_seed(0)
    # No size is even, and few are multiples of three.
    model = twin.Model(twin.Config(vocabulary=13, context=7, width=5, heads=1, layers=2))
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    passages = torch.randint(1, 3, (STEPS * twin.BATCH, 8)).cumsum(-1) % 13
    batches = {"tokens": passages[:, :-1].contiguous(), "targets": passages[:, 1:].contiguous()}
    optimizer = twin.make_optimizer(model)
    losses = [twin.train_step(model, optimizer, it[:, :-1], it[:, 1:]).item() for it in passages.split(twin.BATCH)]
    return SimpleNamespace(weights=weights, batches=batches, losses=losses, model=model)


def run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True, check=False, timeout=300)


def train(launcher: list[str], folder: Path, stage: int, *fault: str) -> subprocess.CompletedProcess[str]:
    save_file(reference().weights, folder / "weights")
    save_file(reference().batches, folder / "batches")
    return run(*launcher, BIN / "distributed_gpt", folder, stage, *fault)


def check_losses(result: subprocess.CompletedProcess[str], first: int = 0) -> None:
    assert result.returncode == 0, result.stderr
    losses = {int(step): float(loss) for step, loss in map(str.split, result.stdout.splitlines())}
    expected = dict(list(enumerate(reference().losses))[first:])
    assert losses == pytest.approx(expected, abs=1e-4, rel=0)
