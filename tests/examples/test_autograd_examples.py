import os
import re
import runpy
import subprocess
from pathlib import Path

import torch

BIN = Path(os.environ["HAGANE_BIN"])
ROOT = Path(__file__).resolve().parents[2]


def run(program):
    result = subprocess.run([BIN / program], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def numbers_after(label, text):
    return [float(number) for number in re.findall(rf"{label} +(\S+)", text)]


def test_the_network_solves_the_heat_equation_with_one_compiled_step():
    output = run("pinn")
    assert numbers_after("largest error", output)[0] < 1e-2
    assert numbers_after("compiles", output) == [1]


def test_the_two_pytorch_twins_of_that_step_agree():
    twin = runpy.run_path(str(ROOT / "examples/pinn/twin.py"))
    losses = []
    for form in ["eager_step", "functional_step"]:
        torch.manual_seed(0)
        step = twin[form](twin["make_network"]())
        losses.append(torch.stack([step() for _ in range(5)]))
    torch.testing.assert_close(*losses, rtol=1e-3, atol=0)


def test_the_stars_trade_energy_and_lose_none():
    output = run("n_body")
    kinetic, total = numbers_after("kinetic", output), numbers_after("total", output)
    assert max(kinetic) > 2 * min(kinetic)
    assert max(total) - min(total) < 1e-4 * abs(total[0])


def test_the_written_kernels_give_what_the_generated_ones_do():
    differences = numbers_after("difference", run("block_kernels"))
    assert len(differences) == 6
    assert max(differences) < 1e-6


def test_a_logging_tensor_sees_only_the_ops_that_touch_it():
    output = run("logging_tensor")
    assert re.findall(r"forward (\w+)", output) == ["matmul", "relu", "sum"]
    assert "backward matmul" in output
    assert "5.4366" in output
