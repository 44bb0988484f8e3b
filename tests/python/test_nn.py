"""The layers of torch.nn, forward and backward, with the settings that their lowerings treat apart."""

import copy

import pytest
import torch
import torch.nn.functional as F
from beside_eager import check, compiled, leaf
from torch import nn


class All(nn.Module):
    """Many layers in one graph, since it is tracing that takes the time."""

    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        return [layer(x) for layer in self.layers]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_activations(dtype, tolerance):
    layers = All(
        *(nn.ReLU(), nn.ReLU6(), nn.LeakyReLU(0.2), nn.PReLU(), nn.Threshold(0.5, -1), nn.GELU(), nn.GELU("tanh")),
        *(nn.SiLU(), nn.Mish(), nn.ELU(0.7), nn.CELU(1.5), nn.SELU(), nn.Softplus(2, 5), nn.LogSigmoid(), nn.GLU()),
        *(nn.Hardsigmoid(), nn.Hardswish(), nn.Hardshrink(), nn.Softshrink(), nn.Softmax(0), nn.LogSoftmax(1)),
    )
    check(layers.to(dtype), (torch.randn(5, 18, dtype=dtype) * 3).requires_grad_(), tolerance=tolerance)


def test_products():
    def function(a, b, row, batch):
        return (
            torch.addmm(row, a, b, beta=0.5, alpha=2),
            torch.addmm(row * torch.nan, a, b, beta=0).detach(),
            torch.baddbmm(row, batch, b.expand(2, 4, 5)),
            torch.addbmm(row, batch, b.expand(2, 4, 5)),
            torch.addmv(b[:, 0], b, row, alpha=3),
            torch.addr(b, a[0], row, beta=2),
            row @ row,
            F.bilinear(a, a, batch.repeat(1, 2, 1)[:, :4]),
        )

    check(function, leaf(3, 4), leaf(4, 5), leaf(5), leaf(2, 3, 4))


@pytest.mark.parametrize("dynamic", [False, True])
def test_convolutions(dynamic):
    layers = All(
        nn.Conv2d(4, 6, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2),
        nn.Conv2d(4, 8, 3, padding=1, groups=4, bias=False),
        nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2),
    )
    ours = compiled(layers, dynamic=dynamic)
    for shape in [(2, 4, 7, 9), (3, 4, 12, 5)][: 1 + dynamic]:
        check(layers, leaf(*shape), ours=ours)


def test_convolutions_of_other_ranks_and_with_a_symbolic_window():
    def function(line, kernel, volume):
        return F.conv1d(line, kernel, stride=2), F.conv_transpose3d(volume, volume[:, :, :2, :2, :2])

    ours = compiled(function, dynamic=True)
    for window in (3, 4):
        check(function, leaf(2, 5, 11), leaf(6, 5, window), leaf(2, 2, 3, 3, 3), ours=ours)


@pytest.mark.parametrize("dynamic", [False, True])
def test_pooling(dynamic):
    layers = All(
        nn.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.AvgPool3d(2, divisor_override=3),
        nn.AdaptiveAvgPool2d((3, 2)),
        nn.AdaptiveMaxPool2d((2, 3), return_indices=True),
    )
    ours = compiled(layers, dynamic=dynamic)
    for shape in [(2, 3, 7, 9), (4, 5, 11, 13)][: 1 + dynamic]:
        check(layers, leaf(*shape), ours=ours)


def test_fractional_pooling_and_unpooling():
    def function(x, samples):
        settings = {"return_indices": True, "_random_samples": samples[:, :, :2].contiguous()}
        return (
            F.fractional_max_pool2d(x[..., 0], (2, 3), (4, 3), **settings),
            F.fractional_max_pool3d(x, 2, (3, 5, 1), return_indices=True, _random_samples=samples),
            F.max_unpool3d(*F.max_pool3d(x, 2, return_indices=True), 2, output_size=x.shape),
        )

    check(function, leaf(2, 3, 9, 11, 4), torch.rand(2, 3, 3))


@pytest.mark.parametrize("training", [False, True])
def test_norms(training):
    layers = All(
        nn.BatchNorm2d(6, momentum=0.3),
        nn.BatchNorm2d(6, affine=False, track_running_stats=False),
        nn.InstanceNorm2d(6, affine=True, track_running_stats=True),
        nn.GroupNorm(2, 6),
        nn.LayerNorm((4, 5)),
        nn.LayerNorm(5, elementwise_affine=False),
        nn.RMSNorm(5),
        nn.utils.parametrizations.weight_norm(nn.Linear(5, 2)),
    ).train(training)
    for tensor in layers.state_dict().values():
        tensor.add_(torch.rand(tensor.shape).to(tensor.dtype))
    twin, x = copy.deepcopy(layers), leaf(3, 6, 4, 5)
    ours = compiled(layers)
    ours(x), twin(x)
    torch.testing.assert_close(layers.state_dict(), twin.state_dict())
    check(layers, x, ours=ours)


def test_attention():
    def function(q, k, v, allowed):
        shared = k[:, :2], v[:, :2]
        return (
            F.scaled_dot_product_attention(q, k, v, is_causal=True),
            F.scaled_dot_product_attention(q, k, v, allowed, scale=0.3),
            F.scaled_dot_product_attention(q, *shared, enable_gqa=True),
            F.scaled_dot_product_attention(q[0], k[0], v[0, :, :, :3], allowed),
        )

    allowed = torch.rand(5, 7) > 0.3
    allowed[1] = False
    check(function, leaf(2, 4, 5, 8), leaf(2, 4, 7, 8), leaf(2, 4, 7, 8), allowed)


@pytest.mark.parametrize("dynamic", [False, True])
def test_attention_over_several_blocks_of_queries(dynamic):
    def function(qkv, allowed):
        q, k, v = (x.transpose(1, 2) for x in qkv.unbind(2))
        first = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return F.scaled_dot_product_attention(first, k[:, :2], v[:, :2], allowed, enable_gqa=True)

    ours = compiled(function, dynamic=dynamic)
    for length in (263, 40)[: 1 + dynamic]:
        allowed = torch.rand(length, length) > 0.3
        allowed[1] = False
        check(function, leaf(2, length, 3, 4, 8), allowed, ours=ours)


@torch.no_grad()
@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_paths_of_transformer_layers(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first).eval()

    def function(x, padding, future):
        return layer(x, src_key_padding_mask=padding), layer(x, future), layer.self_attn(x, x, x, padding)

    padding = torch.arange(5) >= torch.tensor([[5], [2], [4]])
    check(function, torch.randn(3, 5, 8), padding, torch.ones(5, 5, dtype=torch.bool).triu(1))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_losses(reduction):
    def function(x, y, labels, weight):
        image, rows, how = x.view(2, 5, 1, 3), labels.view(2, 1, 3), {"reduction": reduction}
        return (
            F.cross_entropy(x, labels, ignore_index=2, **how),
            F.cross_entropy(image, rows, weight, **how),
            F.cross_entropy(x[0], labels[0], weight, label_smoothing=0.1, **how),
            F.nll_loss(x.log_softmax(0), labels, weight, ignore_index=2, **how),
            F.mse_loss(x, y, **how),
            F.smooth_l1_loss(x, y, beta=0.7, **how),
            F.huber_loss(x, y, delta=0.6, **how),
            F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), weight, **how),
            F.binary_cross_entropy_with_logits(x, y.sigmoid(), weight, pos_weight=weight, **how),
        )

    check(function, leaf(6, 5), leaf(6, 5), torch.tensor([1, 2, 0, 4, 2, 3]), torch.rand(5))


def test_embeddings():
    def function(table, indices, offsets, weights):
        return (
            F.embedding(indices.view(2, 4).int(), table, padding_idx=1, scale_grad_by_freq=True),
            F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=weights),
            F.embedding_bag(indices, table, offsets, mode="mean", padding_idx=1),
            F.embedding_bag(indices, table, offsets, mode="max", padding_idx=4, include_last_offset=True),
        )

    check(function, leaf(6, 5), torch.tensor([1, 4, 4, 0, 1, 5, 2, 4]), torch.tensor([0, 3, 3, 7, 8]), leaf(8))


def test_resizing():
    def function(x):
        return (
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (5, 13), mode="bilinear"),
            F.interpolate(x, (4, 13), mode="bilinear", antialias=True),
            F.interpolate(x, scale_factor=0.6, mode="bicubic", antialias=True),
        )

    check(function, leaf(2, 3, 9, 7))


@pytest.mark.parametrize(
    ("taps", "width", "dtype"), [(3, 28, torch.float32), (5, 18, torch.float64), (2, 23, torch.int32)]
)
def test_windows_that_are_computed_together(taps, width, dtype):
    def windows(x, filters):
        pooled = F.max_pool2d(x, taps, stride=1, padding=taps // 2)
        return pooled, F.conv2d(x, filters, padding=taps // 2, groups=40).relu()

    x = (torch.randn(2, 40, 19, width) * 4).to(dtype).contiguous(memory_format=torch.channels_last)
    check(windows, x, (torch.randn(40, 1, taps, taps) * 4).to(dtype))
