"""The C++ API against PyTorch: results and gradients, uncompiled and compiled with dynamic sizes, at two sizes."""

import ast
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from tests.frontend.torch_scope import Scope, make_inputs, pattern, to_python

PROGRAM = Path(os.environ["HAGANE_BIN"]) / "parity"
CASES = subprocess.run([PROGRAM], check=True, capture_output=True, text=True).stdout.splitlines()
INPUTS = {"small": make_inputs(large=False), "large": make_inputs(large=True)}
TOLERANCES = {torch.float16: 2e-3, torch.bfloat16: 1.6e-2, torch.float32: 2e-5, torch.float64: 1e-12}

# The sizes of their results depend on values, or cannot be written in terms of the inputs' sizes.
MAY_COMPILE_AGAIN = re.compile(r"nonzero|masked_select|\.split\(|\{1\.7\}")
# PyTorch has no integer kernels for these; we promote, as it does for atan2.
ONLY_WE_ACCEPT = {"hypot(i, j)", "nextafter(i, j)", "logaddexp(i, j)"}


class Program:
    """One process serves all cases, so that they share its kernels. After a crash the next case gets a new one."""

    def __init__(self, folder, device, launcher):
        self.folder = folder
        self.command = [*launcher, PROGRAM, folder, device]
        self.process = None

    def run(self, number, inputs):
        for size, tensors in inputs.items():
            save_file(tensors, self.folder / f"{size}.safetensors")
        if self.process is None or self.process.poll() is not None:
            self.process = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.process.stdin.write(b"%d\n" % number)
        self.process.stdin.flush()
        assert self.process.stdout.readline(), f"the program ended with status {self.process.wait()}"
        with safe_open(self.folder / "results.safetensors", "pt") as file:
            return file.get_tensors(), file.metadata()


def serve(folder, device="cpu", launcher=()):
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "slice", lambda *arguments: torch.ops.aten.slice(*arguments), raising=False)
        program = Program(folder, device, launcher)
        yield program
    if program.process:
        program.process.communicate()


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    yield from serve(tmp_path_factory.mktemp("parity"))


def reference(expression, inputs):
    """The results and gradients under the program's names for them, or None if PyTorch refuses the expression."""
    inputs = {name: x.detach().requires_grad_(x.is_floating_point() and name != "edge") for name, x in inputs.items()}
    try:
        results = Scope(inputs).evaluate(expression)
    except (RuntimeError, IndexError):
        assert not isinstance(ast.parse(to_python(expression), mode="eval").body, ast.Tuple), (
            "a refusal would hide the other expressions of the case"
        )
        return None
    expected = {f"result.{i}": result.detach() for i, result in enumerate(results)}
    seeds = [(result, pattern(result, i + 1)) for i, result in enumerate(results) if result.requires_grad]
    try:
        torch.autograd.backward([result for result, _ in seeds], [seed for _, seed in seeds])
    except RuntimeError as error:
        assert "is not implemented" in str(error)
        return expected
    for name, x in inputs.items():
        if x.requires_grad:
            expected[f"gradient.{name}"] = torch.zeros_like(x) if x.grad is None else x.grad
    return expected


def assert_close(actual, expected, tolerance, name):
    scale = max(1, float(expected.nan_to_num(0, 0, 0).abs().max())) if tolerance and expected.numel() else 0
    torch.testing.assert_close(
        actual,
        expected,
        rtol=tolerance,
        atol=tolerance * min(scale, 10) / 2,
        equal_nan=True,
        msg=lambda text: f"{name}: {text}\n{actual}\n{expected}",
    )


def check_case(program, number, expression):
    """Gives the report of the compiled function."""
    used = set(re.findall(r"(?<![.\w])\w+", expression))
    inputs = {size: {name: x for name, x in tensors.items() if name in used} for size, tensors in INPUTS.items()}
    found, notes = program.run(number, inputs)

    for size, tensors in inputs.items():
        expected = reference(expression, tensors)
        coarsest = max((TOLERANCES.get(x.dtype, 0) for x in tensors.values()), default=0)
        for run in (f"lazy.{size}", f"compiled.{size}"):
            if expected is None:
                assert expression in ONLY_WE_ACCEPT or "parity_cases.h:" in notes.get(run, "only PyTorch refuses it")
                continue
            assert run not in notes, notes[run]
            assert sum(name.startswith(f"{run}.result") for name in found) == sum("result" in key for key in expected)
            for key, value in expected.items():
                tolerance = TOLERANCES.get(value.dtype, 0)
                if key.startswith("gradient"):
                    tolerance = max(tolerance, coarsest) * 2
                assert_close(found.get(f"{run}.{key}", torch.zeros_like(value)), value, tolerance, f"{run}.{key}")
    return notes["explain"]


@pytest.mark.parametrize(("number", "expression"), list(enumerate(CASES)), ids=CASES)
def test_case(program, number, expression):
    report = check_case(program, number, expression)
    assert MAY_COMPILE_AGAIN.search(expression) or " 0 recompiles, 0 graph breaks" in report, report
