"""The devices that a graph computes on, and what PyTorch has to do for a Program on a GPU."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from hagane import _core
from hagane._nodes import example

CPU = torch.device("cpu")
KINDS = ("cpu", "cuda")


def device_of(node: Node) -> torch.device:
    """That of its first result, or the CPU if it gives no tensor."""
    results = example(node)
    for result in results if isinstance(results, tuple | list) else [results]:
        if isinstance(result, Tensor):
            return result.device if result.device.type != "cpu" else CPU
    return CPU


def computing_device(node: Node) -> torch.device:
    """Not every result of an op lies where it is computed."""
    return device_of(node.args[0] if node.target is operator.getitem else node)


def is_cpu_scalar(node: Node) -> bool:
    """Such a tensor may be an operand on any device."""
    traced = example(node)
    return isinstance(traced, Tensor) and traced.device.type == "cpu" and traced.dim() == 0


def main_device(graph: torch.fx.Graph) -> torch.device:
    """The first GPU that the graph gives a result on, or else the CPU."""
    results = (x for x in tree_leaves(graph.output_node().args[0]) if isinstance(x, Node))
    return next((device for device in map(device_of, results) if device != CPU), CPU)


class CudaCalls(NamedTuple):
    """The functions behind `torch.cuda`, whose wrappers take longer than a launch."""

    allocate: Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]  # on the current device
    current_stream: Callable[[int], int]
    enter: Callable[[int], int]  # makes a device the current one, and gives the one that was
    leave: Callable[[int], int]


def cuda_calls() -> CudaCalls:
    calls = torch._C
    return CudaCalls(
        calls._dynamo.guards._empty_strided_cuda,
        calls._cuda_getCurrentRawStream,
        calls._cuda_exchangeDevice,
        calls._cuda_maybeExchangeDevice,
    )


@dataclass(frozen=True)
class GpuSettings:
    tf32: bool
    tf32_in_convolutions: bool
    replays: bool

    @classmethod
    def of_pytorch(cls, replays: bool = False) -> Self:
        """Every way of asking for TF32, `torch.set_float32_matmul_precision` among them, sets these flags."""
        matmul, convolution = torch.backends.cuda.matmul, torch.backends.cudnn.conv
        return cls(matmul.fp32_precision == "tf32", convolution.fp32_precision == "tf32", replays)

    def gpu(self, device: torch.device) -> _core.Gpu | None:
        return None if device == CPU else _core.Gpu(device.index, self, cuda_calls())
