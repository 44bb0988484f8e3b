"""Mistakes that only the data shows raise what eager raises."""

import pytest
import torch
from tests.python.beside_eager import compiled
from tests.python.device import error_in_eager, finish

# Functions of a matrix [4, 3] and of indices [2], each with indices that it accepts and indices that it refuses.
MISTAKES = {
    "index": (lambda x, i: x[i], [-4, 3], [0, 4]),
    "index below": (lambda x, i: x[:, i], [-3, 2], [-4, 0]),
    "index of one element": (lambda x, i: x[:1][i], [-1, 0], [0, 1]),
    "index_select": (lambda x, i: x.index_select(0, i), [0, 3], [0, -1]),
    "gather": (lambda x, i: x.gather(1, i[None]), [0, 2], [0, -1]),
    "take": (lambda x, i: x.take(i), [-12, 11], [12, 0]),
    "scatter": (lambda x, i: x.scatter(0, i[None], 1.0), [0, 3], [4, 0]),
    "scatter_add": (lambda x, i: x.scatter_add(0, i[None], x), [0, 3], [-1, 0]),
    "index_put": (lambda x, i: x.index_put((i,), x[0]), [-1, 0], [0, 4]),
    "index_add": (lambda x, i: x.index_add(0, i, x[:2]), [0, 3], [0, 4]),
    "index_copy": (lambda x, i: x.index_copy(0, i, x[:2]), [0, 3], [0, -1]),
    "index_fill": (lambda x, i: x.index_fill(0, i, 2), [0, -1], [0, 4]),
    "put": (lambda x, i: x.put(i, x[0, :2]), [0, -1], [0, 12]),
    "one_hot": (lambda x, i: torch.nn.functional.one_hot(i, 3), [0, 2], [0, 3]),
    "floor_divide": (lambda x, i: 7 // i, [1, -2], [1, 0]),
    "remainder": (lambda x, i: x.long()[:, :2] % i, [1, -2], [0, 1]),
    "mask and values": (lambda x, i: x[0, :2].index_put((i > 0,), x[1, :2]), [1, 1], [0, 1]),
    "masked_scatter": (lambda x, i: x[:, :2].masked_scatter(i > 0, x[:, 0]), [0, 1], [1, 1]),
    "bincount": (lambda x, i: i.bincount(), [0, 5], [-1, 5]),
    "repeat_interleave": (lambda x, i: x[:2].repeat_interleave(i, 0), [0, 2], [-1, 2]),
    "output_size": (lambda x, i: x[:2].repeat_interleave(i, 0, output_size=3), [1, 2], [1, 1]),
    "extreme of nothing": (lambda x, i: i[i > 0].max(), [0, 1], [0, 0]),
    "mask beside a fixed size": (lambda x, i: x[:, 1][i.repeat(2) > 0] + x[:, 0], [1, 1], [0, 1]),
    "unique beside a fixed size": (lambda x, i: torch.cat([i, i + 1, i + 2]).unique() + x[:, 0], [0, 1], [0, 0]),
    "bernoulli": (lambda x, i: i.float().bernoulli(), [0, 1], [0, 2]),
    "normal": (lambda x, i: torch.normal(x[0, :2], i.float()), [0, 0], [0, -1]),
    "multinomial": (lambda x, i: i.float().multinomial(1), [0, 1], [0, 0]),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_the_type_that_eager_raises(name):
    function, good, bad = MISTAKES[name]
    x, good, bad = torch.randn(4, 3), torch.tensor(good), torch.tensor(bad)
    ours = compiled(function)
    torch.testing.assert_close(ours(x, good), function(x, good))
    with pytest.raises(error_in_eager(function, x, bad)):
        finish(ours(x, bad))
    torch.testing.assert_close(ours(x, good), function(x, good))


# Functions of a vector of one size and one of another, each with sizes that it accepts and sizes that it refuses.
MISFITS = {
    "slice_scatter": (lambda x, y: x.slice_scatter(y, 0, 1, -2), (5, 2), (5, 7)),
    "slice_scatter with a step": (lambda x, y: x.slice_scatter(y, 0, 1, step=3), (6, 2), (8, 2)),
    "select_scatter": (lambda x, y: x.repeat(3, 1).select_scatter(y, 0, 1), (5, 5), (5, 4)),
    "diagonal_scatter": (lambda x, y: x.repeat(4, 1).diagonal_scatter(y, -1), (5, 3), (5, 4)),
    "as_strided": (lambda x, y: (x + 1).as_strided(y.shape, (3,), 1) * y, (11, 4), (10, 4)),
    "put": (lambda x, y: x.put(x.argsort(), y), (5, 5), (5, 4)),
    "bincount": (lambda x, y: (x > 0).long().bincount(y), (5, 5), (5, 4)),
    "power": (lambda x, y: x.long() ** (len(y) - 4), (5, 6), (5, 3)),
    "full": (lambda x, y: x + torch.full((), len(y), dtype=torch.int8), (5, 127), (5, 128)),
}


@pytest.mark.parametrize("name", MISFITS)
def test_sizes_that_only_eager_compares_are_refused(name):
    function, *sizes = MISFITS[name]
    good, bad = ([torch.randn(size) for size in pair] for pair in sizes)
    ours = compiled(function, dynamic=True)
    torch.testing.assert_close(ours(*good), function(*good))
    for refusing in (ours, torch.compile(lambda x, y: function(x, y), backend="hagane", dynamic=False)):
        with pytest.raises((IndexError, RuntimeError)):
            finish(refusing(*bad))
    torch.testing.assert_close(ours(*good), function(*good))


def test_a_size_that_does_not_fit_is_named_with_its_line():
    ours = compiled(lambda x, y: x.slice_scatter(y, 0, 1, 3), dynamic=True)
    with pytest.raises(RuntimeError, match=r"^slice_scatter: .* size 7 where it needs 2 \(.*test_errors.py:\d+\)$"):
        ours(torch.randn(5), torch.randn(7))


def test_a_failed_check_says_what_is_wrong_and_where():
    with pytest.raises(
        RuntimeError, match=r"^bernoulli: a probability must lie between 0 and 1 \(.*test_errors.py:\d+\)$"
    ):
        finish(compiled(lambda p: p.bernoulli())(torch.tensor([0.5, 1.5])))


def test_a_number_that_overflows_its_dtype_is_refused():
    with pytest.raises(RuntimeError, match="overflow"):
        torch.compile(lambda x: x.masked_fill(x > 0, -1e9), backend="hagane")(torch.randn(3).half())


@pytest.mark.parametrize("dynamic", [False, True])
def test_values_that_do_not_fit_an_assignment_are_refused(dynamic):
    put = torch.compile(lambda x, i, values: x.index_put((i,), values), backend="hagane", dynamic=dynamic)
    with pytest.raises(RuntimeError):
        finish(put(torch.zeros(9), torch.tensor([1, 2, 3]), torch.ones(5)))
    with pytest.raises((IndexError, RuntimeError)):
        finish(put(torch.zeros(9), torch.ones(12, dtype=torch.bool), torch.tensor(1.0)))
