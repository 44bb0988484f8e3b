"""Views, writes and raw storage: the results, their strides and all the memory of the inputs end as in eager."""

import pytest
import torch
from tests.python.beside_eager import compiled

import hagane


def swap(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)
    return a - b


def scale_first(a, b):
    a.mul_(2)
    return a + b


def write_through_strides(x):
    y = x * 2
    y.as_strided((3, 2), (4, 1), 1).add_(100)
    return y[2:].as_strided((2, 2), (1, 3)) + 0, y


def scatter_into_itself(x):
    order = x.argsort()
    x[order] = x.flip(0) * 2
    x.scatter_add_(0, order, x.clone())
    return x[order]


def write_at_an_offset(x):
    x.as_strided((2, 2), (3, 1), 6).mul_(3)
    return x + 1


# A function, and how its arguments are cut from a vector of 60 elements.
CASES = {
    "swap": (swap, lambda m: (m[:30].clone(), m[30:].clone())),
    "swap of two halves": (swap, lambda m: (m[:30], m[30:])),
    "one tensor twice": (scale_first, lambda m: (m, m)),
    "gaps keep their values": (scale_first, lambda m: (m.view(6, 10)[1::2, ::3], torch.ones(1).expand(4))),
    "strides into a result": (write_through_strides, lambda m: (m[:20].view(5, 4),)),
    "strides into an input": (write_at_an_offset, lambda m: (m[4:16],)),
    "strides past an input": (lambda x: x[1:].as_strided((3, 3), (5, 1)) * 2, lambda m: (m[10:14],)),
    "strides of a transpose": (lambda x: (x.t() + 1).as_strided((3, 2), (2, 1), 1) * 1, lambda m: (m.view(6, 10),)),
    "scatter into its source": (scatter_into_itself, lambda m: (m,)),
    "patch over a view": (lambda x: x.t()[1:].slice_scatter(x[:2, :6], 0, 1, 3), lambda m: (m.view(6, 10),)),
    "bits of other sizes": (lambda x: (x.view(torch.int16) + 1).view(torch.int64) ^ 5, lambda m: (m.view(6, 10),)),
}


@pytest.mark.parametrize("name", CASES)
def test_memory_ends_as_in_eager(name):
    function, cut = CASES[name]
    ours, theirs = torch.randn(60).repeat(2, 1).unbind()
    ours, theirs = ours.clone(), theirs.clone()
    torch.testing.assert_close(compiled(function)(*cut(ours)), function(*cut(theirs)), check_stride=True)
    torch.testing.assert_close(ours, theirs)


def test_a_storage_offset_counts_from_the_storage_of_each_call():
    def function(x):
        return x[1:].as_strided((3,), (2,), 1) * 2

    memory, ours = torch.randn(20), compiled(function)
    for start in (0, 7):
        torch.testing.assert_close(ours(memory[start : start + 8]), function(memory[start : start + 8]))


def test_a_write_at_a_storage_offset_refuses_an_input_that_has_moved():
    memory, ours = torch.randn(20), compiled(write_at_an_offset)
    ours(memory[4:16])
    with pytest.raises(hagane.Error, match="storage offset 4 was given one at 5"):
        ours(memory[5:17])


def test_a_chain_of_views_may_be_longer_than_pythons_stack():
    def rotate(x):
        y = x * 2
        for _ in range(301):
            y = y.permute(1, 2, 0)
        return y

    x = torch.randn(2, 3, 4)
    torch.testing.assert_close(compiled(rotate)(x), rotate(x), check_stride=True)
