"""The workloads at sizes that suit a GPU, and single kernels whose speed is that of memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.workloads import WORKLOADS, Pretrainable, Workload, normal, tokens

aten = torch.ops.aten

MEMORY = "memory"
ROWS, COLUMNS = MATRIX = 16384, 4096  # five times an H100's L2 cache, in float32
VOCABULARY = 32000


@dataclass(frozen=True)
class Entry:
    group: str
    build: Callable[[], Workload]
    effort: int = 0  # the higher, the longer it compiles


def resized(name: str, draw_inputs: Callable[[], tuple[Tensor, ...]], effort: int = 0, train: bool = False) -> Entry:
    group, build = WORKLOADS[name]

    def build_larger() -> Workload:
        small = build()
        return replace(small, draw_inputs=draw_inputs, train=small.train or train)

    return Entry(group, build_larger, effort)


def kernel(function: Callable[..., Tensor], *shapes: tuple[int, ...]) -> Entry:
    return Entry(MEMORY, lambda: Workload(function, normal(*shapes)))


def logits_and_labels(grad: bool) -> Callable[[], tuple[Tensor, ...]]:
    return lambda: (torch.randn(2048, VOCABULARY, requires_grad=grad), torch.randint(0, VOCABULARY, (2048,)))


def distilgpt2_train() -> Workload:
    no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    model = Pretrainable("GPT2LMHeadModel", "GPT2Config", True, use_cache=False, n_layer=6, **no_dropout)
    return Workload(model, tokens(4, 512, 50257), train=True)


def layer_norm_backward(g: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, w: Tensor) -> Tensor:
    statistics = mean.float(), rstd.float()
    return aten.native_layer_norm_backward(g, x, [COLUMNS], *statistics, w, w, [True] * 3)


def batch_norm(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.batch_norm(x, None, None, w, b, training=True)


HEADS = [(8, 12, 1024, 64)] * 3
ENTRIES = {
    "bias_gelu_residual": resized("bias_gelu_residual", normal((8192, 4096), (4096,), (8192, 4096))),
    "scaled_softmax": resized("scaled_softmax", normal((48, 1024, 1024), (1024, 1024))),
    "layer_norm_train": resized("layer_norm_train", normal((32768, 768), (32768, 768), (768,), (768,), grad=True), 1),
    "cross_entropy_train": resized("cross_entropy_train", logits_and_labels(grad=True), 1),
    "pair_forces_train": resized("pair_forces_train", normal((4096, 3), grad=True), 1),
    "matmul_4096": resized("matmul_1024", normal((4096, 4096), (4096, 4096))),
    "relu_matmul_sum": resized("relu_matmul_sum", normal((4096, 1024), (1024, 4096))),
    "causal_attention": resized("causal_attention", normal(*HEADS)),
    "causal_attention_train": resized("causal_attention", normal(*HEADS, grad=True), 1, train=True),
    "mlp": resized("mlp", normal((32, 512))),
    "minilm": resized("minilm", tokens(32, 128, 30522), 3),
    "gpt2_prefill": resized("gpt2_prefill", tokens(4, 512, 50257), 4),
    "resnet18": resized("resnet18", normal((32, 3, 224, 224)), 3),
    "mobilenet_v2": resized("mobilenet_v2", normal((32, 3, 224, 224)), 4),
    "mlp_train": resized("mlp_train", normal((32, 512)), 1),
    "small_gpt_train": resized("small_gpt_train", tokens(64, 64, 256), 5),
    "distilgpt2_train": Entry("training", distilgpt2_train, 6),
    "convnet_train": resized("convnet_train", normal((256, 3, 32, 32)), 2),
    "add": kernel(lambda a, b: a + b, MATRIX, MATRIX),
    "bias_gelu": kernel(lambda x, b: F.gelu(x + b), MATRIX, (COLUMNS,)),
    "transpose": kernel(lambda x: x.t().contiguous(), MATRIX),
    "concatenate": kernel(lambda a, b: torch.cat([a, b], 1), (ROWS, 1024), (ROWS, 3072)),
    "sum": kernel(lambda x: x.sum(), MATRIX),
    "row_sums": kernel(lambda x: x.sum(1), MATRIX),
    "short_row_sums": kernel(lambda x: x.sum(1), (ROWS * 64, COLUMNS // 64)),
    "column_sums": kernel(lambda x: x.sum(0), MATRIX),
    "softmax": kernel(lambda x: x.softmax(1), MATRIX),
    "softmax_backward": kernel(lambda g, y: aten._softmax_backward_data(g, y, 1, y.dtype), MATRIX, MATRIX),
    "layer_norm": kernel(lambda x, w, b: F.layer_norm(x, (COLUMNS,), w, b), MATRIX, (COLUMNS,), (COLUMNS,)),
    "layer_norm_backward": kernel(layer_norm_backward, MATRIX, MATRIX, (ROWS, 1), (ROWS, 1), (COLUMNS,)),
    "rms_norm": kernel(lambda x, w: F.rms_norm(x, (COLUMNS,), w), MATRIX, (COLUMNS,)),
    "batch_norm": kernel(batch_norm, (64, 256, 64, 64), (256,), (256,)),
    "cross_entropy": Entry(MEMORY, lambda: Workload(F.cross_entropy, logits_and_labels(grad=False))),
    "cumsum": kernel(lambda x: x.cumsum(1), MATRIX),
}
