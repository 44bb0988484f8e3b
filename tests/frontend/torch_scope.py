"""The expressions of tests/programs/parity_cases.h, evaluated by PyTorch."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
import torch.nn.functional as functional

Tensors = dict[str, torch.Tensor]

# Parameters that PyTorch takes only by name, or in another place: the position of the first, and their names.
KEYWORDS = {
    "add": (2, "alpha"),
    "sub": (2, "alpha"),
    "div": (2, "rounding_mode"),
    "addcmul": (3, "value"),
    "addcdiv": (3, "value"),
    "gelu": (1, "approximate"),
    "var": (1, "dim correction keepdim"),
    "std": (1, "dim correction keepdim"),
    "index_add": (4, "alpha"),
    "scatter_reduce": (5, "include_self"),
    "scaled_dot_product_attention": (6, "scale"),
    "cross_entropy": (3, "ignore_index reduction label_smoothing"),
    "nll_loss": (3, "ignore_index reduction"),
    "mse_loss": (2, "reduction"),
    "l1_loss": (2, "reduction"),
    "binary_cross_entropy_with_logits": (3, "reduction pos_weight"),
}


def make_inputs(large: bool) -> Tensors:
    generator = torch.Generator().manual_seed(int(large))
    rows, columns, batch, side = (5, 7, 3, 9) if large else (3, 4, 2, 6)
    matrix = (rows, columns)

    def normal(*sizes: int) -> torch.Tensor:
        return torch.randn(sizes, generator=generator)

    def integers(low: int, high: int, sizes: tuple[int, ...] = matrix) -> torch.Tensor:
        return torch.randint(low, high, sizes, generator=generator)

    return {
        **{name: normal(*matrix) for name in ("a", "b", "x")},
        "p": normal(*matrix).sigmoid(),
        "v": normal(columns),
        "s": normal(),
        "t": normal(2, *matrix),
        "edge": torch.tensor([0.0, -0.0, 1, -1, 0.5, -2.5, 3, 30, math.inf, -math.inf, math.nan]),
        "none": normal(0, columns),
        "h": normal(*matrix).sigmoid().half(),
        "bf": normal(*matrix).bfloat16(),
        "d": normal(*matrix).double(),
        "i": integers(-5, 6),
        "j": integers(1, 4) * (integers(0, 2) * 2 - 1),
        "i32": integers(0, 1000).int(),
        "i8": integers(-128, 128).to(torch.int8),
        "u8": integers(0, 256).to(torch.uint8),
        "m": integers(0, 2).bool(),
        "n": integers(0, 2).bool(),
        "idx": integers(0, rows),
        "perm": normal(*matrix).argsort(),
        "rows": integers(0, rows, (columns,)),
        "labels": integers(0, columns, (rows,)),
        "query": normal(2, batch, rows, 8),
        "key": normal(2, batch, columns, 8),
        "value": normal(2, batch, columns, 8),
        "words": normal(*matrix, 8),
        "seq": normal(batch, 4, side + 2),
        "img": normal(batch, 4, side, side + 1),
        "vol": normal(batch, 4, batch + 1, 4, side),
        "k1": normal(4, 4, 3),
        "k2": normal(4, 4, 3, 2),
        "k3": normal(4, 4, 2, 1, 2),
        "ch": normal(4),
    }


def pattern(like: torch.Tensor, phase: float) -> torch.Tensor:
    return (1.7 * torch.arange(like.numel(), dtype=torch.float64) + phase).sin().float().to(like.dtype).view(like.shape)


def to_python(expression: str) -> str:
    for cpp, python in [
        (r"\{(\.\w+ = (?:[^{}]|\{[^{}]*\})*)\}", lambda options: re.sub(r"\.(\w+) = ", r"\1=", options[1])),
        (r"\{\}", "None"),
        (r"\{", "["),
        (r"\}", "]"),
        (r"\b(true|false)\b", lambda word: word[1].title()),
        (r"DType::(\w+)", lambda dtype: "torch." + dtype[1].lower()),
        (r"hagane::", ""),
        (r"optim::clip", "nn.utils.clip"),
        (r"::", "."),
        (r"\.sizes\(\)", ".shape"),
        (r"\.mT\(\)", ".mT"),
    ]:
        expression = re.sub(cpp, python, expression)  # type: ignore[call-overload]
    return expression


def operator(name: str) -> Callable[..., Any]:
    function = getattr(functional, name, None) or getattr(torch, name)
    position, keywords = KEYWORDS.get(name, (99, ""))

    def call(*arguments: Any) -> Any:
        if isinstance(arguments[-1], torch.dtype):
            return function(*arguments[:-1], dtype=arguments[-1])
        return function(*arguments[:position], **dict(zip(keywords.split(), arguments[position:], strict=False)))

    return call


def flattened(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif value is not None:
        for part in value:
            yield from flattened(part)


class Scope:
    """What tests/programs/parity_scope.h defines, and the ops that PyTorch spells in another way."""

    INFINITY = math.inf
    torch = torch
    nn = torch.nn
    optim = torch.optim

    def __init__(self, inputs: Tensors) -> None:
        self.inputs = {name: value.clone() if name == "x" else value for name, value in inputs.items()}
        self.leaves: list[Any] = []
        self.contexts = ExitStack()

    def __getitem__(self, name: str) -> Any:
        return self.inputs[name] if name in self.inputs else getattr(self, name, None) or operator(name)

    def evaluate(self, expression: str) -> list[Any]:
        with self.contexts, torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # differentiates twice
            return list(flattened(eval(to_python(expression), {}, self)))  # type: ignore[arg-type]

    def curvature(self, output: Any, source: Any) -> Any:
        return torch.autograd.grad(output.sin().sum(), source, create_graph=True)[0]

    def filled(self, module: Any) -> Any:
        for name, parameter in module.named_parameters():
            parameter.requires_grad_(False).copy_(pattern(parameter, sum(name.encode())) / 2)
        return module

    def trained_then_evaluated(self, norm: Any, source: Any) -> Any:
        return norm(source), norm.eval()(source.detach()), list(norm.buffers())

    def leaf(self, values: Any) -> Any:
        self.leaves.append(values.detach().clone().requires_grad_())
        return self.leaves[-1]

    def with_grad(self, values: Any) -> Any:
        self.leaf(values).sin().sum().backward()
        return self.leaves[-1]

    def gradients_of_leaves(self) -> Any:
        return [leaf.grad for leaf in self.leaves]

    def stepped(self, optimizer: Any) -> Any:
        for _ in range(3):
            optimizer.zero_grad()
            for leaf in self.leaves:
                leaf.sin().sum().backward()
            optimizer.step()
        return [leaf.detach() for leaf in self.leaves]

    def mixed(self, like: Any) -> None:
        self.contexts.enter_context(torch.autocast("cpu", like.dtype))

    def scaled(self, optimizer: Any) -> Any:
        scaler = torch.amp.GradScaler("cpu", growth_interval=2)
        for factor in (1, 1e38, 2, 3):
            optimizer.zero_grad()
            for leaf in self.leaves:
                scaler.scale(leaf.sin().sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        return [torch.tensor(scaler.get_scale()), *(leaf.detach() for leaf in self.leaves)]

    def index(self, source: Any, indices: list[Any]) -> Any:
        return source[tuple(slice(None) if index is None else index for index in indices)]

    def repeat(self, source: Any, repeats: list[int]) -> Any:
        return source.repeat(repeats)

    def sort(self, source: Any, dim: int = -1, descending: bool = False) -> Any:
        return source.sort(dim=dim, descending=descending, stable=True)

    def argsort(self, *arguments: Any) -> Any:
        return self.sort(*arguments).indices

    def interpolate(self, source: Any, size: Any, scale: Any = None, mode: str = "nearest", align: Any = None) -> Any:
        return functional.interpolate(source, size, scale and scale[0], mode, align)
