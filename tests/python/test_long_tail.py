"""Lowerings that PyTorch's OpInfo database does not reach, or not on every path."""

import pytest
import torch
from tests.python.beside_eager import check, leaf
from torch.nn import functional


@pytest.mark.parametrize("name", ["hann", "hamming", "blackman", "bartlett"])
def test_windows(name):
    window = getattr(torch, f"{name}_window")
    check(lambda: [window(length, periodic) for length in (0, 1, 2, 9) for periodic in (True, False)])


def test_isin_searches_among_many_members():
    members = torch.cat([torch.arange(400.0) * 3, torch.tensor([torch.nan, torch.inf, torch.nan])])
    check(torch.isin, torch.cat([torch.arange(-5.0, 1300), torch.tensor([torch.nan, torch.inf])]), members)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample_far_beyond_the_edges(mode, padding):
    def sample(x, grid):
        return [functional.grid_sample(x, grid * 2, mode, padding, corners) for corners in (True, False)]

    check(sample, leaf(2, 3, 5, 4), leaf(2, 6, 7, 2), tolerance=1e-4)


def test_special_functions_are_accurate_in_float64():
    def functions(x, p):
        special = torch.special
        logs = [special.i0e(x).log(), special.i1e(x).abs().log(), special.erfcx(x.clamp(min=-20)).log()]
        return *logs, special.log_ndtr(x), special.ndtri(p), special.ndtri(1 - p)

    x, p = torch.linspace(-60, 60, 1000, dtype=torch.float64), torch.logspace(-15, -0.3, 1000, dtype=torch.float64)
    check(functions, x, p, tolerance=1e-13)


def test_ops_on_lists():
    def lists(a, b):
        xs, ys = [a, b], [b[0], a[:, :1]]
        return (
            torch._foreach_addcdiv(xs, ys, xs, [2.0, -1.0]),
            torch._foreach_lerp(xs, xs[::-1], 0.3),
            torch._foreach_pow(2.0, xs),
            torch._foreach_pow(xs, [2, 3]),
            torch._foreach_maximum(xs, ys),
            torch._foreach_mul(xs, a.sum()),
            torch._foreach_norm(xs, 1),
            torch.ops.aten._foreach_max(xs),
        )

    check(lists, torch.randn(3, 4), torch.randn(3, 4))
