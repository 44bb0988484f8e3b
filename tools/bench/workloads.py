"""The work that Hagane and its peers are measured on. Weights are random: nothing is downloaded."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass
class Workload:
    model: Callable[..., Tensor]
    draw_inputs: Callable[[], tuple[Tensor, ...]]
    train: bool = False  # time forward and backward together
    flops: int = 0  # beyond those of matmuls, convolutions and attention, which are counted


WORKLOADS: dict[str, tuple[str, Callable[[], Workload]]] = {}


def workload(group: str) -> Callable[[Callable[[], Workload]], Callable[[], Workload]]:
    def register(build: Callable[[], Workload]) -> Callable[[], Workload]:
        WORKLOADS[build.__name__] = (group, build)
        return build

    return register


def normal(*shapes: tuple[int, ...], grad: bool = False) -> Callable[[], tuple[Tensor, ...]]:
    return lambda: tuple(torch.randn(shape, requires_grad=grad) for shape in shapes)


def tokens(batch: int, length: int, vocabulary: int) -> Callable[[], tuple[Tensor, ...]]:
    return lambda: (torch.randint(0, vocabulary, (batch, length)),)


class Pretrainable(nn.Module):
    """A Hugging Face architecture with seeded weights, giving its first output or its loss."""

    def __init__(self, model: str, config: str, loss: bool = False, **settings: object) -> None:
        super().__init__()
        import transformers

        self.inner = getattr(transformers, model)(getattr(transformers, config)(**settings))
        self.loss = loss
        for layer in self.modules():  # keeps activations clear of zero and of subnormals
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)

    def forward(self, x: Tensor) -> Tensor:
        return (self.inner(x, labels=x) if self.loss else self.inner(x))[0]


def two_layers() -> nn.Module:
    return nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 10))


@workload("fusion")
def bias_gelu_residual() -> Workload:
    return Workload(lambda x, b, r: F.gelu(x + b) + r, normal((1024, 1024), (1024,), (1024, 1024)))


@workload("fusion")
def scaled_softmax() -> Workload:
    return Workload(lambda x, m: (x * 0.125 + m).softmax(-1), normal((24, 256, 256), (256, 256)))


@workload("fusion")
def layer_norm_train() -> Workload:
    return Workload(
        lambda x, r, w, b: F.silu(F.layer_norm(x + r, (768,), w, b)),
        normal((1024, 768), (1024, 768), (768,), (768,), grad=True),
        train=True,
    )


@workload("fusion")
def cross_entropy_train() -> Workload:
    return Workload(
        F.cross_entropy,
        lambda: (torch.randn(256, 16000, requires_grad=True), torch.randint(0, 16000, (256,))),
        train=True,
    )


@workload("fusion")
def pair_forces_train() -> Workload:
    def energy(position: Tensor) -> Tensor:
        inverse6 = ((position[:, None] - position[None]).square().sum(-1) + 1.0) ** -3
        return (inverse6 * inverse6 - inverse6).sum()

    # For each pair, 15 operations give the energy, and about as many its gradient.
    return Workload(energy, normal((1024, 3), grad=True), train=True, flops=30 * 1024 * 1024)


@workload("contraction")
def matmul_1024() -> Workload:
    return Workload(lambda a, b: a @ b, normal((1024, 1024), (1024, 1024)))


@workload("contraction")
def relu_matmul_sum() -> Workload:
    return Workload(lambda x, w: (x @ w).relu().sum(), normal((128, 256), (256, 512)))


@workload("contraction")
def causal_attention() -> Workload:
    return Workload(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        normal(*[(1, 12, 1024, 64)] * 3),
    )


@workload("inference")
def mlp() -> Workload:
    return Workload(two_layers(), normal((32, 512)))


@workload("inference")
def minilm() -> Workload:
    model = Pretrainable("BertModel", "BertConfig", hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    return Workload(model, tokens(8, 64, 30522))


@workload("inference")
def gpt2_prefill() -> Workload:
    return Workload(Pretrainable("GPT2LMHeadModel", "GPT2Config", use_cache=False), tokens(1, 128, 50257))


@workload("inference")
def resnet18() -> Workload:
    model = Pretrainable(
        "ResNetForImageClassification",
        "ResNetConfig",
        layer_type="basic",
        depths=[2, 2, 2, 2],
        hidden_sizes=[64, 128, 256, 512],
        num_labels=1000,
    )
    return Workload(model, normal((1, 3, 224, 224)))


@workload("inference")
def mobilenet_v2() -> Workload:
    model = Pretrainable("MobileNetV2ForImageClassification", "MobileNetV2Config", tf_padding=False, num_labels=1000)
    return Workload(model, normal((1, 3, 224, 224)))


@workload("training")
def mlp_train() -> Workload:
    return Workload(two_layers(), normal((32, 512)), train=True)


def small_gpt(batch: int, length: int, layers: int = 4) -> Workload:
    model = Pretrainable(
        "GPT2LMHeadModel",
        "GPT2Config",
        loss=True,
        use_cache=False,
        n_layer=layers,
        n_embd=128,
        n_head=4,
        n_positions=length,
        vocab_size=256,
        bos_token_id=0,
        eos_token_id=0,
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
    )
    return Workload(model, tokens(batch, length, 256), train=True)


@workload("training")
def small_gpt_train() -> Workload:
    return small_gpt(12, 64)


@workload("training")
def convnet_train() -> Workload:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.SiLU(), nn.AvgPool2d(2)]

    model = nn.Sequential(*stage(3, 32), *stage(32, 64), *stage(64, 128), nn.Flatten(), nn.Linear(2048, 10))
    return Workload(model, normal((32, 3, 32, 32)), train=True)
