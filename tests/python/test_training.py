"""Training through the backend: what is saved, when it is freed, and PyTorch's ways of calling backward."""

import copy
import re
import weakref
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from beside_eager import check, compiled, leaf
from tests.python.device import cpu_only
from torch import nn
from torch._dynamo import compiled_autograd
from torch._dynamo.exc import BackendCompilerFailed
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

import hagane


def saved_by(function, *inputs):
    """The result, and weak references to the memory that it keeps for backward besides the inputs'."""
    saved = []

    def note(tensor):
        if all(tensor.data_ptr() != x.data_ptr() for x in inputs):
            saved.append(weakref.ref(tensor.untyped_storage()))
        return tensor.detach()

    function(*inputs)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        return function(*inputs), saved


def test_steps_of_an_optimizer_track_eager():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3))
    twin = copy.deepcopy(model)
    x, labels = torch.randn(6, 2, 5, 5), torch.randint(3, (6,))
    for each, run in ((model, compiled(model)), (twin, twin)):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1, momentum=0.9)
        for _ in range(5):
            optimizer.zero_grad()
            F.cross_entropy(run(x), labels).backward()
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert [graph.kind for graph in hagane.explain().graphs] == ["forward", "backward"]


def test_cheap_values_are_recomputed_and_not_saved():
    _, saved = saved_by(compiled(lambda x: F.dropout(F.gelu(x * 2).tanh(), 0.5).sum()), leaf(1000))
    assert len(saved) == 1  # the seed


def test_a_matmul_is_saved_once_and_freed_by_backward():
    loss, saved = saved_by(compiled(lambda x, w: (x @ w).sigmoid().square().sum()), leaf(20, 30), leaf(30, 40))
    assert [memory().nbytes() for memory in saved] == [20 * 40 * 4]
    loss.backward()
    assert saved[0]() is None


@cpu_only
def test_large_saved_tensors_are_freed_while_backward_still_runs(monkeypatch):
    def function(x, w):
        for _ in range(3):
            x = (x @ w).tanh()
        return x.sum()

    gradients, x_gradient_written = [], []
    allocate = hagane._tensors.allocate

    def allocate_zeros(*layout):
        gradients.append(allocate(*layout).zero_())
        return gradients[-1]

    x, w = leaf(1 << 19, 8), leaf(8, 8)
    loss, saved = saved_by(compiled(function), x, w)
    monkeypatch.setattr(hagane._tensors, "allocate", allocate_zeros)  # backward is not compiled yet
    for memory in saved:
        weakref.finalize(memory(), lambda: x_gradient_written.append(bool(gradients[0].any())))
    loss.backward()
    assert len(x_gradient_written) == len(saved)
    assert x_gradient_written[:2] == [False, False]
    assert x.grad.any()


def test_backward_runs_twice_with_retain_graph():
    x = leaf(5, 5)
    loss = compiled(lambda x: (x @ x).exp().sum())(x)
    (first,) = torch.autograd.grad(loss, x, retain_graph=True)
    assert torch.equal(first, torch.autograd.grad(loss, x)[0])


def test_an_input_written_after_it_was_saved_is_an_error():
    x = leaf(3) * 1
    loss = compiled(lambda x: x.sin().sum())(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_backward_sees_the_value_that_forward_read_before_it_wrote():
    def function(x, state):
        y = x * state.exp()
        state.add_(1)
        return y

    x, state = leaf(7), torch.zeros(7)
    compiled(function)(x, state).sum().backward()
    torch.testing.assert_close((x.grad, state), (torch.ones(7), torch.ones(7)))


def test_gradients_pass_through_an_input_that_is_written():
    def step(h, w):
        return h.mul_(w).sin()

    def around(step):
        return lambda x, w: (h := x * 2, step(h, w))

    check(around(step), leaf(6), leaf(6), ours=around(compiled(step)))


def test_results_that_are_views_inputs_or_unused_have_the_right_gradients():
    def function(a, b, unused):
        total = a + b
        return total, total.t(), a, a[1], total.argmax(), b.detach() * 2

    check(function, leaf(3, 4), leaf(3, 4), leaf(2))


@pytest.mark.parametrize("passes_through", [False, True])
def test_a_result_that_gets_no_gradient_counts_as_zeros(passes_through):
    def function(x, y):
        return x.sin().sum(), x.exp() + (y if passes_through else y.cos())

    x, y = leaf(50), leaf(50)
    ours = compiled(function)
    for _ in range(2):
        loss, _ = ours(x, y)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            gradients = torch.autograd.grad(loss, (x, y))
        torch.testing.assert_close(gradients, (x.cos(), torch.zeros(50)))
        gradients[1].fill_(7)
    assert any(event.name == "aten::zeros" for event in profile.events()) == passes_through


def test_gradients_that_are_equal_get_memory_of_their_own():
    a, b = leaf(4), leaf(4)
    function = compiled(lambda a, b: (a + b).exp().sum())
    for _ in range(2):
        function(a, b).backward()
    torch.testing.assert_close((a.grad, b.grad), (2 * (a + b).exp(),) * 2)


def test_a_gradient_may_arrive_with_any_strides():
    x, function = leaf(4, 6), compiled(lambda x: x.sin())
    for g in (
        torch.randn(6, 4).t(),
        torch.ones(()).expand(4, 6),
        torch.randn(8, 6)[::2],
        torch._neg_view(torch.randn(4, 6)),
    ):
        torch.testing.assert_close(torch.autograd.grad(function(x), x, g)[0], g * x.cos())


def test_symbolic_sizes_reach_backward():
    model = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    ours = compiled(model, dynamic=True)
    for batch, length in [(3, 5), (2, 19), (7, 2)]:
        check(model, leaf(batch, length, 8), ours=ours)
    assert len(hagane.explain().graphs) == 2


def test_a_checkpoint_saves_nothing():
    def function(x, w):
        return checkpoint(lambda x: ((x @ w).tanh() @ w).tanh(), x, use_reentrant=False).sum()

    ours, x, w = compiled(function), leaf(9, 5), leaf(5, 5)
    check(function, x, w, ours=ours)
    assert saved_by(ours, x, w)[1] == []


def test_a_checkpoint_draws_the_same_dropout_again():
    x = torch.ones(1000, requires_grad=True)
    y = compiled(lambda x: checkpoint(F.dropout, x, use_reentrant=False))(x)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def deep_stack(blocks):
    return nn.Sequential(*(nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8)) for _ in range(blocks)))


def keep_products(_context, op, *_arguments, **_keywords):
    return CheckpointPolicy.MUST_SAVE if op is torch.ops.aten.addmm.default else CheckpointPolicy.PREFER_RECOMPUTE


NESTS = pytest.mark.skipif(torch.__version__ < "2.14", reason="an older tracer may drop the outer checkpoint")


@pytest.mark.parametrize(
    ("how", "columns"), [("each", 3 * 8), pytest.param("nested", 8, marks=NESTS), ("selective", 3 * 8 + 4 * 32)]
)
def test_checkpoints_save_only_what_lies_between_them_or_what_their_policy_keeps(how, columns):
    model, x = deep_stack(4), leaf(64, 8)
    policy = {"context_fn": partial(create_selective_checkpoint_contexts, keep_products)} if how == "selective" else {}

    def each(blocks, x):
        for block in blocks:
            x = checkpoint(block, x, use_reentrant=False, **policy)
        return x

    def function(x, *_parameters):
        for half in (list(model)[:2], list(model)[2:]):
            x = checkpoint(partial(each, half), x, use_reentrant=False) if how == "nested" else each(half, x)
        return x

    ours = compiled(function)
    check(function, x, *model.parameters(), ours=ours)
    _result, saved = saved_by(ours, x, *model.parameters())
    assert sum(storage().nbytes() for storage in saved) == 64 * columns * 4


def test_a_graph_keeps_within_its_memory_budget_or_says_what_the_least_is():
    model, x = deep_stack(8), leaf(512, 8)

    def function(x, *_parameters):
        return model(x)

    with pytest.raises(BackendCompilerFailed, match=r"within its memory_budget: .* can reach is \d+ ") as failure:
        compiled(function, memory_budget=1000)(x)
    least = int(re.findall(r"can reach is (\d+)", str(failure.value))[0])
    assert least < 8 * 512 * 32 * 4

    ours = compiled(function, memory_budget=least)
    check(function, x, *model.parameters(), ours=ours)
    _result, saved = saved_by(ours, x, *model.parameters())
    forward, backward = hagane.explain().graphs
    assert max(forward.peak_bytes, sum(storage().nbytes() for storage in saved) + backward.peak_bytes) == least
    assert "64.0 KiB from " in str(hagane.explain())


def test_an_autograd_function_keeps_its_own_backward():
    class Straight(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.round()

        @staticmethod
        def backward(ctx, g):
            return g * 0.5

    check(lambda x: Straight.apply(x * 3).square(), leaf(11))


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
def test_compiled_autograd_gets_the_same_gradients():
    def function(x):
        return (x @ x).sin().sum()

    ours = compiled(function)
    for with_compiled_autograd in (True, False, True):
        x = leaf(5, 5)
        loss = ours(x)
        with compiled_autograd._enable(torch.compile(backend="hagane")) if with_compiled_autograd else nullcontext():
            loss.backward()
        torch.testing.assert_close(x.grad, torch.autograd.grad(function(x), x)[0])


def test_a_compiled_optimizer_tracks_eager():
    weights = [leaf(5, 3), leaf(3)]
    twins = [w.detach().clone().requires_grad_() for w in weights]
    ours, theirs = torch.optim.AdamW(weights, lr=0.1), torch.optim.AdamW(twins, lr=0.1)
    step = torch.compile(ours.step, backend="hagane", options={"fallback": False})
    for _ in range(3):
        for w, twin in zip(weights, twins, strict=True):
            w.grad = twin.grad = torch.randn_like(w)
        step()
        theirs.step()
    torch.testing.assert_close(weights, twins)
    assert hagane.explain().graphs
