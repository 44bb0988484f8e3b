"""A run in processes that are killed ends with the bits of one that is left alone."""

import os
import signal
import subprocess
from pathlib import Path

import pytest


def run(path: Path, how: str, steps: int) -> int:
    return subprocess.call([Path(os.environ["HAGANE_BIN"]) / "killed_run", path, how, str(steps)])


@pytest.mark.parametrize("how", ["lazy", "compiled"])
def test_a_run_may_be_killed_after_any_batch_even_right_before_the_smaller_one(how: str, tmp_path: Path) -> None:
    alone = tmp_path / "alone.safetensors"
    assert run(alone, how, -1) == 0
    for steps in (1, 2, 3):
        killed = tmp_path / f"killed-{steps}.safetensors"
        assert run(killed, how, steps) == -signal.SIGKILL
        assert killed.read_bytes() != alone.read_bytes()
        assert run(killed, how, -1) == 0
        assert killed.read_bytes() == alone.read_bytes()
