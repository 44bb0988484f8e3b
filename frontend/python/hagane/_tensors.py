"""What a running Program needs PyTorch to do for it."""

import mmap
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from hagane._core import Error

# torch.empty_strided without the dispatcher, which takes longer than a small Program.
allocate = torch._C._dynamo.guards._empty_strided_cpu
is_neg = Tensor.is_neg


def device_at(gpu: int | None) -> torch.device:
    return torch.device("cpu") if gpu is None else torch.device("cuda", gpu)


def duplicate(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    """A copy with these strides."""
    copy = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device)
    once = tuple(slice(1) if stride == 0 else slice(None) for stride in strides)
    copy[once].copy_(tensor.detach()[once])
    return copy


def conform(
    tensor: Tensor, sizes: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """`tensor` if its elements lie where these strides put them, or else a copy in which they do."""
    if tensor.shape != sizes or tensor.dtype != dtype:
        raise Error(f"a graph compiled for {dtype} {list(sizes)} was given {tensor.dtype} {list(tensor.shape)}")
    if tensor.device != device:
        raise Error(f"a graph compiled for {device} was given a tensor on {tensor.device}")
    if tensor.numel() == 0:
        return tensor
    in_place = all(size == 1 or a == b for size, a, b in zip(sizes, tensor.stride(), strides, strict=True))
    return tensor if in_place and tensor.data_ptr() and not tensor.is_neg() else duplicate(tensor, strides)


@cache
def zero_pages(size: int) -> Tensor:
    return torch.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), dtype=torch.uint8)


def zeros(size: int, device: torch.device) -> Tensor:
    """At least that many bytes, for a Program to read. On the CPU, pages that nothing writes to take no memory."""
    if device.type != "cpu":
        return torch.zeros(size, dtype=torch.uint8, device=device)
    return zero_pages(1 << size.bit_length())


def write_back(tensor: Tensor, copy: Tensor) -> None:
    tensor.data.copy_(copy)


def draw_seed(device: torch.device) -> Tensor:
    """A Philox key from the device's generator, which is how `torch.manual_seed` reaches our kernels."""
    if device.type == "cpu":
        return allocate((), (), torch.int64).random_()
    return torch.empty((), dtype=torch.int64, device=device).random_()


def hold(number: float | bool, device: torch.device) -> Tensor:
    """A Python number that changes from call to call, as a Program's input."""
    return torch.scalar_tensor(number, dtype=torch.bool if isinstance(number, bool) else torch.float64, device=device)


def blank(dtype: torch.dtype, device: torch.device) -> Tensor:
    """Stands for a result that no Program computes or reads."""
    return torch.empty(2, dtype=dtype, device=device)


def move(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy on another device. A scalar of the CPU goes as the argument of a kernel, which waits for nothing."""
    if tensor.is_cpu and tensor.dim() == 0:
        return torch.scalar_tensor(tensor.item(), dtype=tensor.dtype, device=device)
    return tensor.to(device)
