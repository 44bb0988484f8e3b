"""Sizes that are symbols: those that change between calls, and those that depend on data."""

import math

import pytest
import torch
from tests.python.beside_eager import check, compiled, leaf
from torch.nn import functional

import hagane


def assign(x, where, values):
    y = x * 1
    y[where] = values
    return y


def add_to(x, where, values):
    y = x * 1
    y[where] += values
    return y


# Functions of a matrix [n, m] and an integer k, with 2 <= k < n and k < m.
SYMBOLIC = {
    "slices": lambda x, k: (
        x[k:] * 2,
        x[:-k] * 2,
        x[-k:, 1 - k :] * 2,
        x[:, ::k] * 2,
        x[k - 3] * 2,
        x[-9:, k - 4 :] * 2,
    ),
    "assignments": lambda x, k: (assign(x, slice(-k, None), 3.0), assign(x, -k, x[0]), add_to(x, (..., k - 3), 2)),
    "joins": lambda x, k: (torch.cat([x[:k], x]), x.roll(k, 0), x.roll(-k), x.repeat(k, 2), x.flip(0, 1)),
    "splits": lambda x, k: [part.sum(0) for part in (*x.split([k, x.shape[0] - k]), *x.chunk(2, 1))],
    "diagonals": lambda x, k: (x.diagonal() * 2, x.diagonal(1) * 2, x.tril(k - 3), x[0].diag(), x.trace()),
    "windows": lambda x, k: (x.unfold(1, 2, 2).sum(-1), x.flatten()[1:].as_strided((k, 2), (2, 1)) * 2),
    "pads": lambda x, k: [
        *(functional.pad(x[None], (k, 1, -1, k), mode) for mode in ("constant", "reflect", "replicate")),
        functional.pad(x[None], (k, 1, 1, k), "circular"),
    ],
    "a gradient that is a view": lambda x, k: x.view(x.shape[1], -1) + k,
    "sizes from floats": lambda x, k: (
        functional.interpolate(x[None], scale_factor=1.7),
        x[: math.ceil(x.shape[0] / 2.5), : int(x.shape[1] ** 0.5)] * 2,
        x.new_ones(round(k * 1.5), (x.shape[0] - 9) % 4),
    ),
    "numbers": lambda x, k: (
        x * k + x.shape[0],
        x / x.shape[1] ** 0.5,
        x > k - 3,
        x.clamp(max=k - 2),
        x.new_full([2], k),
    ),
    "ranges": lambda x, k: (torch.arange(k, 3 * x.shape[0], k), torch.linspace(-1, 1, x.shape[1]) * x, torch.eye(k)),
    "statistics": lambda x, k: (x.mean(0), x.var(1), x.std(), x.logsumexp(0), x.norm(dim=1), *x.max(0)),
    "orders": lambda x, k: (*x.topk(k), *x.sort(0), *x.median(1), x.cumsum(1), torch.bucketize(x, x[0].sort()[0])),
    "indices": lambda x, k: (x[x.argmax(0)], x[:, x.argmin(1) - x.shape[1]], x.index_add(1, x.argmax(1)[:k], x[:, :k])),
}


@pytest.mark.parametrize("name", SYMBOLIC)
def test_one_function_serves_changing_sizes(name):
    ours = compiled(SYMBOLIC[name], dynamic=True)
    for rows, columns, k in ((7, 10, 3), (12, 6, 4), (5, 8, 2)):
        check(SYMBOLIC[name], leaf(rows, columns), k, ours=ours)


def test_a_float_that_changes_keeps_the_precision_of_eager():
    def function(x, k):
        return x * k + k**2, x / (k + 1), x.half() * k, x.bfloat16() + k, x.int() * k, x.bfloat16() > k

    ours = compiled(function)
    for k in (0.25, 1.37, 0.3, 0.7):
        check(function, torch.rand(512) * 3, k, ours=ours, tolerance=0)
    assert len(hagane.explain().graphs) == 2


def test_a_symbolic_size_may_turn_out_to_be_zero():
    def function(x, margin):
        cropped = functional.pad(x, (margin, -2, 1, 1))
        return cropped, torch.empty_strided(cropped.shape, (50, 2)).copy_(cropped)

    ours = compiled(function, dynamic=True)
    for margin in (-3, -1):
        check(function, torch.randn(4, 5), margin, ours=ours)


# Functions of a matrix [5, 7] and a mask of that shape.
COUNTED = {
    "nonzero": lambda x, mask: (mask.nonzero() * 2, *torch.where(mask & (x > 0))),
    "masked_select": lambda x, mask: (x.masked_select(mask).exp(), x.masked_select(mask[0].expand(5, 7)).sum()),
    "mask": lambda x, mask: (x[mask].sin(), x[mask[:, 0]].tanh().sum(1), x[:, mask[0]] * 2),
    "mask beside an index": lambda x, mask: x[mask[:, 0], torch.tensor([2])] * 2,
    "assignment": lambda x, mask: (assign(x, mask, 2.0), assign(x, mask, x[mask] * 3), assign(x, mask[:, 0], x[0])),
    "update": lambda x, mask: (add_to(x, mask, 1.5), add_to(x, (slice(None), mask[0]), x[:, :1])),
    "masked_scatter": lambda x, mask: x.masked_scatter(mask, x.t() * 2),
    "repeat_interleave": lambda x, mask: x.repeat_interleave(mask.sum(1), 0) + 1,
    "bincount": lambda x, mask: (mask.sum(0).bincount(), mask.sum(1).bincount(x[:, 0].detach(), 3)),
    "unique": lambda x, mask: (*(x * mask).long().unique(True, True, True), *mask.unique_consecutive(True, True)),
}


@pytest.mark.parametrize("differentiable", [False, True])
@pytest.mark.parametrize("name", COUNTED)
def test_sizes_that_depend_on_data_need_no_fallback_and_no_recompile(name, differentiable):
    ours = compiled(COUNTED[name])
    for share in (0.5, 0, 1, 0.1):
        check(COUNTED[name], torch.randn(5, 7, requires_grad=differentiable), torch.rand(5, 7) < share, ours=ours)
    assert len({graph.name for graph in hagane.explain().graphs}) == 1


def test_views_at_positions_that_come_from_data():
    def function(x, positions):
        start, row = positions.tolist()
        y = x * 2
        return y[start:].sum(0), y[row], x[:, :start] + 1

    ours = compiled(function)
    for positions in ([2, 1], [-1, -2], [9, 0]):
        check(function, torch.randn(5, 4), torch.tensor(positions), ours=ours)


def test_a_count_ends_one_program_and_starts_the_next():
    compiled(lambda x: x[x > 0].exp().sum())(torch.randn(9))
    assert [graph.programs for graph in hagane.explain().graphs] == [2]
