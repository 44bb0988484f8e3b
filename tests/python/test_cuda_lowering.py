"""What can be known with no GPU about the graphs that PyTorch traces for one."""

import math
import os
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
from tests.python.beside_eager import check, compiled, leaf
from tests.python.device import cpu_only, tf32_allowed
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

from hagane import _core, _tensors
from hagane._compilation import launches_in
from hagane._devices import GpuSettings
from hagane._launch import UNTUNED, Compiler
from hagane._registry import decomposition_table
from hagane._translate import translate

aten = torch.ops.aten
pytestmark = cpu_only

# Tracing does not mind that these have no kernels for the CPU, so their lowerings can run there.
ATTENTIONS = {
    "flash": lambda q, k, v, _bias, causal: aten._scaled_dot_product_flash_attention(q, k, v, 0.0, causal, scale=0.3),
    "efficient": lambda q, k, v, bias, causal: aten._scaled_dot_product_efficient_attention(
        q, k, v, bias, q.requires_grad, 0.0, causal, scale=0.3
    ),
    "cudnn": lambda q, k, v, bias, causal: aten._scaled_dot_product_cudnn_attention(
        q, k, v, bias, q.requires_grad, 0.0, causal, scale=0.3
    ),
}


def spelled_out(q, k, v, bias):
    scores = q @ k.mT * 0.3
    if bias is None:
        bias = torch.full_like(scores, -math.inf).triu(1)
    return (scores + bias).softmax(-1) @ v


@pytest.mark.parametrize("how", ["inference", "training", "symbolic", "cut by PyTorch"])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_the_attentions_of_a_gpu_match_the_formula(name, how, monkeypatch):
    if how == "cut by PyTorch":  # its partitioner saves what the kernels would
        monkeypatch.setattr("hagane._compilation.partition", Mock(side_effect=_core.Error))

    def fused(q, k, v, bias):
        full = None if bias is None else bias.expand(*q.shape[:3], k.shape[2])
        return ATTENTIONS[name](q, k, v, full, bias is None)[0]

    ours = compiled(fused, dynamic=how in ("symbolic", "cut by PyTorch"))
    for length in (5, 37) if how == "symbolic" else (5,):
        q, k, v = (torch.randn(2, length, 3, 8, requires_grad=how != "inference").transpose(1, 2) for _ in range(3))
        bias = torch.randn(length, length, requires_grad=how != "inference" and name == "efficient")
        check(spelled_out, q, k, v, None if name == "flash" else bias, ours=ours)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_causal_mask_that_starts_from_the_last_key_is_left_to_pytorch(dynamic):
    q, k = torch.randn(2, 3, 5, 8), torch.randn(2, 3, 7, 8)
    with pytest.raises(RuntimeError, match="starts from the last key"):
        compiled(lambda q, k: ATTENTIONS["flash"](q, k, k, None, True)[0], dynamic=dynamic)(q, k)


def test_the_fused_lstm_cell_matches_the_plain_one():
    cell = torch.nn.LSTMCell(4, 6)
    weights = [leaf(*weight.shape) for weight in cell.parameters()]

    def fused(x, h, c, w, u, *biases):
        return aten._thnn_fused_lstm_cell(x @ w.t(), h @ u.t(), c, *biases)[:2]

    def plain(x, h, c, *weights):
        return torch.lstm_cell(x, (h, c), *weights)

    check(plain, leaf(3, 4), leaf(3, 6), leaf(3, 6), *weights, ours=compiled(fused))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_the_batch_norm_of_cudnn_matches_the_plain_one(mode):
    training = mode is torch.enable_grad

    def plain(x, weight, bias, mean, variance):
        return F.batch_norm(x, mean.clone(), variance.clone(), weight, bias, training)

    def fused(x, weight, bias, mean, variance):
        return aten.cudnn_batch_norm(x, weight, bias, mean.clone(), variance.clone(), training, 0.1, 1e-5)[0]

    with mode():
        check(plain, leaf(3, 4, 5), leaf(4), leaf(4), torch.randn(4), torch.rand(4), ours=compiled(fused))


def test_the_fused_backward_of_rms_norm_matches_autograd():
    x, weight, g = leaf(3, 4, 5), leaf(4, 5), torch.randn(3, 4, 5)
    want = torch.autograd.grad(F.rms_norm(x, (4, 5), weight, 0.1), (x, weight), g)
    with torch.no_grad():
        rstd = (x.square().mean((1, 2), keepdim=True) + 0.1).rsqrt()
        got = compiled(aten._fused_rms_norm_backward.default)(g, x, (4, 5), rstd, weight, (True, True))
    torch.testing.assert_close(got, want)


def translated(function, *examples):
    """The host's graph for a function of fake tensors, each given as sizes and a device."""
    with FakeTensorMode():
        inputs = [torch.empty(sizes, device=device) for sizes, device in examples]
        module = make_fx(lambda *x: tree_leaves(function(*x)), decomposition_table())(*inputs)
        return translate(module, lambda node, reason: pytest.fail(f"{node.target}: {reason}"))


def host_calls(function, *examples):
    """The devices of its launches, and how often it calls each function."""
    host = translated(function, *examples)
    return [str(node.target.device) for node in launches_in(host)], Counter(node.target for node in host.graph.nodes)


def test_scalars_of_the_cpu_join_the_program_of_a_gpu():
    def function(x, rate):
        return torch.mul(x.sin(), (rate * 2).exp()).sum() + rate.sqrt()

    devices, calls = host_calls(function, ((5,), "cuda:0"), ((), "cpu"))
    assert (devices, calls[_tensors.move]) == (["cuda:0"], 1)


def test_a_scalar_that_the_graph_gives_stays_on_the_cpu():
    devices, _ = host_calls(lambda x, rate: (x * (doubled := rate * 2), doubled), ((5,), "cuda:0"), ((), "cpu"))
    assert devices == ["cpu", "cuda:0"]


def test_each_device_gets_its_own_programs_and_copies_run_between_them():
    def function(x, y):
        return aten._to_copy(aten._to_copy(x.sin(), device=y.device) + y.cos(), device=x.device).exp()

    devices, calls = host_calls(function, ((5,), "cpu"), ((5,), "cuda:0"))
    assert (devices, calls[aten._to_copy.default]) == (["cpu", "cuda:0", "cpu"], 2)


def test_ops_whose_results_differ_on_a_gpu_need_no_fallback():
    def function(x, weight):
        y, *statistics = aten._native_batch_norm_legit_no_training(x, weight, weight, weight, weight, 0.1, 1e-5)
        return aten.log_sigmoid_forward(aten._fused_rms_norm(y, [4], weight, None)[0]), statistics

    devices, _ = host_calls(function, ((2, 4, 4), "cuda:0"), ((4,), "cuda:0"))
    assert devices == ["cuda:0"]


@pytest.mark.parametrize("in_convolutions", [False, True])
@pytest.mark.parametrize("convolves", [False, True])
def test_nvrtc_gets_tf32_only_where_its_flag_allows(monkeypatch, tmp_path, convolves, in_convolutions):
    def function(x):
        return aten.convolution(x, x, None, [1], [8], [1], False, [0], 1) if convolves else aten.bmm(x.mT, x)

    # The stand-in only says what the device is.
    monkeypatch.setenv("HAGANE_CUDA_DRIVER", str(Path(os.environ["HAGANE_BIN"]).parent / "lib/libcuda_stand_in.so"))
    (launch,) = launches_in(translated(function, ((32, 32, 32), "cuda:0")))
    with tf32_allowed(not in_convolutions, in_convolutions):
        launch.target.compile(Compiler(_core.open_dump(str(tmp_path), "graph"), UNTUNED, GpuSettings.of_pytorch()), [])
    (ptx,) = tmp_path.rglob("*.ptx")
    assert (".tf32.tf32" in ptx.read_text()) == (convolves == in_convolutions)
