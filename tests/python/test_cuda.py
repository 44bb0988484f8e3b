"""What only a GPU has: streams, PyTorch's allocator, CUDA graphs, TF32 and tensors on several devices."""

import copy

import pytest
import torch
import torch.nn.functional as F
from tests.python.beside_eager import check, compiled, leaf
from tests.python.device import gpu_only, tf32_allowed
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import hagane

pytestmark = gpu_only

A_WHILE = 100_000_000  # cycles of the GPU


def programs():
    return [graph.programs for graph in hagane.explain().graphs]


def driver_calls(function, *inputs):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function(*inputs)
        torch.cuda.synchronize()
    return [event.name for event in profile.events()]


def two_layers():
    return nn.Sequential(nn.Linear(64, 128), nn.LayerNorm(128), nn.GELU(), nn.Linear(128, 8))


def test_a_call_is_queued_on_the_current_stream_and_does_not_wait():
    ours, x, side = compiled(lambda x: x.softmax(0).sum(1) + x.sum(1)), torch.zeros(300, 200), torch.cuda.Stream()
    with torch.cuda.stream(side):
        side.wait_stream(torch.cuda.default_stream())
        ours(x.fill_(0))
        torch.cuda._sleep(A_WHILE)
        got = ours(x.fill_(2))
        assert not side.query()
    side.synchronize()
    torch.testing.assert_close(got, torch.full((300,), 400 + 2 / 3))


def test_streams_run_one_function_at_once():
    model, inputs = two_layers().requires_grad_(False), torch.randn(4, 512, 64).unbind()
    ours, results = compiled(model), []
    streams = [torch.cuda.Stream() for _ in inputs]
    torch.cuda.synchronize()
    for stream, x in list(zip(streams, inputs, strict=True)) * 10:
        with torch.cuda.stream(stream):
            results.append(ours(x))
    torch.cuda.synchronize()
    torch.testing.assert_close(results, [model(x) for x in inputs] * 10)


def test_memory_comes_from_the_allocator_of_pytorch_and_goes_back():
    ours, x = compiled(lambda x: (x @ x).tanh() @ x), torch.randn(512, 512)
    ours(x)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    result = ours(x)
    assert torch.cuda.memory_allocated() == before + result.nbytes
    assert torch.cuda.max_memory_allocated() >= before + 2 * result.nbytes


def test_inputs_may_lie_at_any_address():
    def function(x, y):
        return x.add_(y).sum(0)

    ours, memory = compiled(function), torch.randn(2, 4100, dtype=torch.float16)
    for start in range(4):
        twin = memory.clone()
        got, want = (
            f(*(row[start : start + 4096].view(8, 512) for row in m)) for f, m in ((ours, memory), (function, twin))
        )
        torch.testing.assert_close((got, memory), (want, twin))


@torch.no_grad()
def test_reduce_overhead_replays_a_graph_and_keeps_earlier_results():
    model, x = two_layers(), torch.randn(32, 64)
    ours = torch.compile(model, backend="hagane", mode="reduce-overhead")
    for _ in range(4):
        ours(x)
    assert any("GraphLaunch" in name for name in driver_calls(ours, x))
    kept = []
    for turn in range(8):
        model[0].weight.mul_(1.1)
        torch.testing.assert_close(ours(x.normal_()), model(x))
        if turn % 3 == 0:
            kept.append((ours(x), model(x)))
    torch.testing.assert_close(*zip(*kept, strict=True))


def test_training_under_reduce_overhead_tracks_eager():
    model = two_layers()
    twin, x, labels = copy.deepcopy(model), torch.randn(32, 64), torch.randint(8, (32,))
    for each, run in ((model, torch.compile(model, backend="hagane", mode="reduce-overhead")), (twin, twin)):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1)
        for _ in range(10):
            optimizer.zero_grad()
            F.cross_entropy(run(x), labels).backward()
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_a_call_can_be_recorded_in_a_graph_of_the_user(cuda_graphs):
    ours = compiled(lambda x: ((x @ x).softmax(0), torch.rand_like(x)), cuda_graphs=cuda_graphs)
    x, graph = torch.randn(64, 64), torch.cuda.CUDAGraph()
    ours(x)
    with torch.cuda.graph(graph):
        result, noise = ours(x)
    draws = []
    for _ in range(2):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(result, (x @ x).softmax(0))
        draws.append(noise.clone())
    assert not torch.equal(*draws)


def test_scalars_of_the_cpu_join_the_program():
    def function(x, rate, number):
        return (x * (rate * 2).exp() + number * torch.tensor(0.5, device="cpu")).sum(0) / rate

    ours = compiled(function)
    for number in (0.5, 1.5, 2.5):
        check(function, leaf(5, 7), torch.tensor(number / 3, device="cpu"), number, ours=ours)
    assert set(programs()) == {1}


def test_a_scalar_of_the_cpu_can_be_written_and_differentiated():
    def function(x, scale, steps):
        return x * scale * steps.add_(1)

    x, scale, steps = leaf(6), torch.tensor(3.0, device="cpu", requires_grad=True), torch.tensor(1.0, device="cpu")
    compiled(function)(x, scale, steps).sum().backward()
    torch.testing.assert_close((x.grad, scale.grad, steps.item()), (torch.full((6,), 6.0), 2 * x.sum().cpu(), 2.0))


def test_a_graph_may_move_tensors_between_devices():
    def function(x, y, rows):
        there = x.sin().cuda() + y.cos()
        return there[rows].exp().cpu().sum(0) * x[0], there.to("cpu", torch.float64), y.new_ones(4).copy_(x[1])

    x = torch.randn(3, 4, device="cpu", requires_grad=True)
    check(function, x, leaf(3, 4), torch.tensor([2, 0], device="cpu"))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_a_gpu_need_not_be_the_current_one():
    check(
        lambda x, y: (x.softmax(0), x.to(y.device) @ y), torch.randn(5, 5, device="cuda:1").requires_grad_(), leaf(5, 5)
    )
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("in_matmuls", [False, True])
@pytest.mark.parametrize("in_convolutions", [False, True])
def test_tf32_is_used_only_where_its_flag_allows(in_matmuls, in_convolutions):
    def function(a, image, filters):
        return a @ a, F.conv2d(image, filters, padding=1)

    inputs = torch.randn(512, 512), torch.randn(8, 64, 16, 16), torch.randn(64, 64, 3, 3)
    with tf32_allowed(in_matmuls, in_convolutions):
        pairs = zip(compiled(function)(*inputs), function(*(x.double() for x in inputs)), strict=True)
    errors = [((got - want).norm() / want.norm()).item() for got, want in pairs]
    assert [error > 1e-5 for error in errors] == [in_matmuls, in_convolutions] and max(errors) < 2e-3


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_each_attention_of_pytorch_is_compiled(kernel, dynamic):
    def function(qkv, bias):
        q, k, v = (x.transpose(1, 2) for x in qkv.unbind(2))
        results = [F.scaled_dot_product_attention(q, k, v, is_causal=True)]
        if kernel != "FLASH_ATTENTION":
            results.append(F.scaled_dot_product_attention(q, k, v, bias, scale=0.1))
        if kernel != "EFFICIENT_ATTENTION":
            results.append(F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], enable_gqa=True))
        return results

    ours = compiled(function, dynamic=dynamic)
    for length in (72, 200)[: 1 + dynamic]:
        bias = torch.randn(length, length, dtype=torch.float16, requires_grad=kernel == "EFFICIENT_ATTENTION")
        with sdpa_kernel(getattr(SDPBackend, kernel)):
            check(function, leaf(2, length, 3, 4, 64, dtype=torch.float16), bias, ours=ours, tolerance=5e-3)


def test_attention_with_dropout_runs_in_pytorch():
    def function(q):
        torch.cuda.manual_seed(3)
        return attend(q)

    def attend(q):
        return F.scaled_dot_product_attention(q * 2, q, q, dropout_p=0.5).float().sin()

    ours = torch.compile(attend, backend="hagane")
    q = leaf(2, 4, 64, 64, dtype=torch.float16)
    ours(q)
    check(function, q, ours=lambda q: (torch.cuda.manual_seed(3), ours(q))[1], tolerance=5e-3)
    assert "attention with dropout" in str(hagane.explain())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_trains_a_transformer_and_a_convnet(dtype):
    stem = nn.Conv1d(3, 24, 3, padding=1, bias=False), nn.BatchNorm1d(24), nn.SiLU()
    layer = nn.TransformerEncoderLayer(64, 2, 128, dropout=0.0, activation="gelu", batch_first=True)
    model = nn.Sequential(*stem, layer, nn.RMSNorm(64), nn.Linear(64, 10), nn.LogSoftmax(-1))
    with torch.autocast("cuda", dtype=dtype):
        check(model, torch.randn(4, 3, 64), tolerance=8 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell])
def test_recurrent_cells(kind):
    cell, x = kind(8, 16), leaf(5, 8)
    check(cell, x, (leaf(5, 16), leaf(5, 16)) if kind is nn.LSTMCell else leaf(5, 16))


def test_a_product_of_halves_can_keep_float32():
    a, base = torch.randn(64, 64, dtype=torch.bfloat16), torch.randn(64, 64)
    check(lambda a, base: (torch.mm(a, a, torch.float32), torch.addmm(base, a, a, torch.float32)), a, base)


def test_a_bad_index_is_raised_by_a_later_call_and_the_context_survives():
    ours, x = compiled(lambda x, i: x[i]), torch.randn(4)
    ours(x, torch.tensor([9]))
    torch.cuda.synchronize()
    with pytest.raises(IndexError, match=r"index 9 is out of range for size 4 .*test_cuda.py"):
        ours(x, torch.tensor([1]))
    assert ours(x, torch.tensor([1])) == x[1]
