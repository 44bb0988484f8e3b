"""pytorch_side.py WORKLOAD eager|inductor: the twin of main.cpp, with the same workloads and protocol."""

import runpy
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]


def load_example(file: str) -> dict[str, Any]:
    return runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples" / file))


def pinn_step(compiler: Compiler) -> Callable[[], object]:
    twin = load_example("pinn/twin.py")
    return compiler(twin["functional_step" if compiler is torch.compile else "eager_step"](twin["make_network"]()))


def training_step(compiler: Compiler) -> Callable[[], object]:
    """Dynamo cannot trace through `backward`, so the loss and the update are compiled apart."""
    twin = load_example("char_gpt/model.py")
    config = twin["Config"]()
    model = twin["Model"](config)
    optimizer = twin["make_optimizer"](model)
    parameters = list(model.parameters())
    tokens, targets = torch.randint(config.vocabulary, (2, twin["BATCH"], config.context))

    def update() -> None:
        torch.nn.utils.clip_grad_norm_(parameters, twin["MAX_GRADIENT_NORM"])
        optimizer.step()

    compiled_loss, compiled_update = compiler(model.loss), compiler(update)

    def step() -> None:
        optimizer.zero_grad()
        compiled_loss(tokens, targets).backward()
        compiled_update()

    return step


def workload(name: str, compiler: Compiler) -> Callable[[], object]:
    if name == "training_step":
        return training_step(compiler)
    if name == "pinn_step":
        return pinn_step(compiler)
    functions: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
        "matmul": (lambda a, b: a @ b, [(1024, 1024), (1024, 1024)]),
        "softmax": (lambda x: x.softmax(-1), [(24, 256, 256)]),
        "scaled_softmax": (lambda x, mask: (x * 0.125 + mask).softmax(-1), [(24, 256, 256), (256, 256)]),
        "add_one": (lambda x: x + 1, [(8,)]),
    }
    function, shapes = functions[name]
    return partial(compiler(function), *map(torch.randn, shapes))


def main() -> None:
    name, mode = sys.argv[1:]
    if mode == "inductor":
        # Imports and the probe of the CPU are paid once for a process, so they are kept out of the compile time.
        torch.compile(lambda x: x.sin() * 2)(torch.ones(99))
    call = workload(name, torch.compile if mode == "inductor" else lambda function: function)
    for line in chain(["1"], sys.stdin):
        start = time.perf_counter()
        for _ in range(int(line)):
            call()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
