"""Random ops cannot give eager's numbers, so they are held to its distributions."""

import pytest
import torch
from tests.python.beside_eager import compiled

COUNT = 20_000
WEIGHTS = torch.tensor([0.0, 1, 5, 2, 0, 3])

DRAWS = {
    "rand": lambda x: torch.rand_like(x),
    "rand in bfloat16": lambda x: torch.rand(COUNT, dtype=torch.bfloat16),
    "randn": lambda x: torch.randn(COUNT, dtype=torch.float64),
    "randint": lambda x: torch.randint(-3, 9, (COUNT,)),
    "randint_like": lambda x: torch.randint_like(x, 5),
    "random": lambda x: torch.ops.aten.random(x.to(torch.int8)),
    "randperm": lambda x: torch.randperm(COUNT).diff(),
    "uniform_": lambda x: x.clone().uniform_(-2, 5),
    "normal_": lambda x: x.clone().normal_(1, 3),
    "normal": lambda x: torch.normal(x, x + 1),
    "log_normal_": lambda x: x.clone().log_normal_(0.5, 2),
    "exponential_": lambda x: x.clone().exponential_(3),
    "geometric_": lambda x: x.clone().geometric_(0.3),
    "cauchy_": lambda x: x.clone().cauchy_(1, 2),
    "bernoulli": lambda x: (x * 0.3).bernoulli(),
    "bernoulli_": lambda x: x.clone().bernoulli_(0.8),
    "dropout": lambda x: torch.nn.functional.dropout(x, 0.25),
    "rrelu": lambda x: torch.nn.functional.rrelu(-x, training=True),
    "multinomial": lambda x: WEIGHTS.multinomial(COUNT, replacement=True),
    "second of a multinomial": lambda x: WEIGHTS.expand(COUNT, 6).multinomial(2)[:, 1],
    "two draws": lambda x: torch.rand_like(x) - torch.rand_like(x),
}


def distance(a, b):
    """The Kolmogorov-Smirnov statistic."""
    a, b = a.double().sort().values, b.double().sort().values
    points = torch.cat([a, b])
    return (torch.searchsorted(a, points, right=True) - torch.searchsorted(b, points, right=True)).abs().max() / len(a)


@pytest.mark.parametrize("name", DRAWS)
def test_draws_follow_the_distribution_of_eager(name):
    x = torch.ones(COUNT)
    got, want = compiled(DRAWS[name])(x), DRAWS[name](x)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert distance(got, want) < 0.025  # two samples of one distribution exceed this once in 100,000 times


def test_the_seed_repeats_a_sequence_of_different_draws():
    draw = compiled(lambda: torch.randn(8))
    torch.manual_seed(5)
    first, second = draw(), draw()
    torch.manual_seed(5)
    assert torch.equal(draw(), first) and torch.equal(draw(), second) and not torch.equal(first, second)


def test_a_permutation_holds_each_number_once():
    assert compiled(lambda: torch.randperm(1000))().sort().values.tolist() == list(range(1000))
