import os
import re
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

BIN = Path(os.environ["HAGANE_BIN"])
twin = SimpleNamespace(**runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/char_gpt/model.py")))


def run(program, *arguments):
    return subprocess.run([BIN / program, *arguments], capture_output=True, encoding="utf-8", check=False)


def test_twenty_adamw_steps_give_pytorchs_losses(tmp_path):
    torch.manual_seed(0)
    config = twin.Config()
    model = twin.Model(config)
    # Each token follows from the one before, so the loss falls and a wrong update shows.
    steps = torch.randint(1, 3, (20, twin.BATCH, config.context + 1))
    passages = steps.cumsum(-1) % config.vocabulary
    batches = {}
    for number, passage in enumerate(passages):
        batches[f"tokens.{number}"] = passage[:, :-1].contiguous()
        batches[f"targets.{number}"] = passage[:, 1:].contiguous()
    save_file(model.state_dict(), tmp_path / "weights")
    save_file(batches, tmp_path / "batches")

    result = run("char_gpt_steps", tmp_path / "weights", tmp_path / "batches")
    assert result.returncode == 0, result.stderr
    optimizer = twin.make_optimizer(model)
    expected = [twin.train_step(model, optimizer, passage[:, :-1], passage[:, 1:]).item() for passage in passages]
    assert expected[-1] < expected[0] / 2
    assert [float(line) for line in result.stdout.split()] == pytest.approx(expected, abs=1e-4, rel=0)


def test_the_demo_learns_a_users_text(tmp_path):
    path = tmp_path / "a text.txt"
    path.write_text("\ufeff" + "鋼 héllo " * 40, encoding="utf-8")
    result = run("char_gpt", "--text", path, "--steps", "60", "--sample", "40", "--seconds", "600")
    assert result.returncode == 0, result.stderr
    assert "320 characters (6 different)" in result.stdout
    assert "鋼 héllo 鋼 héllo" in result.stdout
    assert re.search(r"compile time: [\d.]+ s.*\nstep time: +[\d.]+ ms", result.stdout)


def test_one_step_cannot_tell_compile_time_from_step_time():
    result = run("char_gpt", "--steps", "1", "--sample", "0")
    assert re.search(r"compile time and one step: [\d.]+ s\n$", result.stdout)


@pytest.mark.parametrize(
    ("content", "message"), [(b"short", "has 5 characters"), (b"\xff" * 99, "UTF-8"), (None, "text")]
)
def test_the_demo_refuses_a_text_that_it_cannot_use(tmp_path, content, message):
    if content is not None:
        (tmp_path / "text").write_bytes(content)
    result = run("char_gpt", "--text", tmp_path / "text")
    assert result.returncode == 1
    assert message in result.stderr
