"""The cases of hard_cases.py, held against eager PyTorch with fallbacks forbidden."""

import pytest
import torch
from tests.python.hard_cases import CASES
from torch.utils._pytree import tree_leaves

TOLERANCES = {torch.bfloat16: 2e-2, torch.float16: 2e-3, torch.float32: 1e-4, torch.float64: 1e-9}
ORDER_SENSITIVE = {"long_sum_does_not_drift", "variance_with_large_mean"}  # sound summation orders differ here


def observe(case, wrap):
    """Everything a caller can see: the outputs, the inputs afterwards, and the gradients."""
    function, inputs = case()
    outputs = tree_leaves(wrap(function)(*inputs))
    if differentiable := [y for y in outputs if y.requires_grad]:
        weights = [torch.linspace(0.5, 1.5, y.numel(), dtype=y.dtype).view(y.shape) for y in differentiable]
        torch.autograd.backward(differentiable, weights)
    seen = {f"output {i}": y for i, y in enumerate(outputs)}
    seen |= {f"input {i} afterwards": x for i, x in enumerate(inputs)}
    return seen | {f"gradient {i}": x.grad for i, x in enumerate(inputs) if x.requires_grad}


@pytest.mark.parametrize("name", CASES)
def test_hard_case_matches_eager(name):
    want = observe(CASES[name], lambda function: function)
    got = observe(CASES[name], lambda function: torch.compile(function, backend="hagane", options={"fallback": False}))
    for label, expected in want.items():
        tolerance = TOLERANCES.get(expected.dtype, 0) * (10 if name in ORDER_SENSITIVE else 1)
        torch.testing.assert_close(
            {label: got[label]},
            {label: expected},
            rtol=tolerance,
            atol=tolerance,
            equal_nan=True,
            check_stride=name.startswith("strides"),
        )
