"""PyTorch's optimizers, whose steps are ops on lists of tensors."""

import pytest
import torch
from tests.python.device import DEVICE

import hagane

OPTIMIZERS = {
    "SGD": {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
    "AdamW": {"amsgrad": True},
    "RMSprop": {"centered": True, "momentum": 0.5},
    "Adamax": {},
}


def train(name, wrap):
    generator = torch.Generator(DEVICE).manual_seed(0)
    weights = [torch.randn(shape, generator=generator, requires_grad=True) for shape in ((5, 3), (7,), ())]
    optimizer = getattr(torch.optim, name)(weights, lr=0.1, foreach=True, **OPTIMIZERS[name])

    def step():
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimizer.step()

    step = wrap(step)
    for _ in range(3):
        for weight in weights:
            weight.grad = torch.randn(weight.shape, generator=generator)
        step()
    return weights


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_compiled_step_tracks_eager(name):
    got = train(name, lambda step: torch.compile(step, backend="hagane", options={"fallback": False}))
    torch.testing.assert_close(got, train(name, lambda step: step))
    assert hagane.explain().graphs
