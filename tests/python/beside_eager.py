"""Runs a function compiled and in eager PyTorch, and holds the two against each other."""

import torch
from torch.utils._pytree import tree_leaves


def compiled(function, dynamic=None, **options):
    """In one graph, with nothing left to PyTorch."""
    return torch.compile(
        function, backend="hagane", fullgraph=True, dynamic=dynamic, options={"fallback": False, **options}
    )


def results_and_gradients(function, inputs, leaves):
    results = [x for x in tree_leaves(function(*inputs)) if x is not None]
    live = [x for x in results if x.requires_grad]
    if not live:
        return results
    generator = torch.Generator().manual_seed(1)
    seeds = [torch.randn(x.shape, generator=generator, device="cpu").to(x) for x in live]
    return [*results, *torch.autograd.grad(live, leaves, seeds, allow_unused=True)]


def check(function, *inputs, ours=None, tolerance=1e-5):
    """Results and gradients agree, to within `tolerance` of the largest element of each."""
    parameters = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
    leaves = [x for x in [*inputs, *parameters] if isinstance(x, torch.Tensor) and x.requires_grad]
    got = results_and_gradients(compiled(function) if ours is None else ours, inputs, leaves)
    want = results_and_gradients(function, inputs, leaves)
    for position, (a, b) in enumerate(zip(got, want, strict=True)):
        scale = b.detach().double().nan_to_num(0, 0, 0).abs().max().item() if b is not None and b.numel() else 0
        allowed = tolerance * max(scale, 1)
        torch.testing.assert_close(a, b, rtol=0, atol=allowed, equal_nan=True, msg=f"result {position}: {{}}".format)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)
