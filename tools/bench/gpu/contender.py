"""One contender on one workload: compiled, checked against eager, and then timed on request."""

import copy
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from bench.contender import Step, as_step
from bench.gpu.results import REPLAYING, Checked
from bench.gpu.workloads import ENTRIES, MATRIX, MEMORY
from bench.results import TOLERANCE

ROUNDS = 5
ROUND_SECONDS = 0.01
HEAD_START_CYCLES = 2_000_000  # of the GPU, in which the host queues a round of calls


@dataclass(frozen=True)
class Job:
    workload: str
    dtype: str
    contender: str
    tf32: bool = False
    dump: Path | None = None

    def __str__(self) -> str:
        return f"{self.workload} in {self.dtype}, {self.contender}"


@cache
def start_up(backend: str) -> None:
    """What happens once in a process is not compile time."""
    with torch.enable_grad():
        torch.compile(lambda x: x.sin().sum(), backend=backend)(
            torch.ones(9, device="cuda").requires_grad_()
        ).backward()


def compiled(model: Callable[..., Tensor], job: Job) -> Callable[..., Tensor]:
    backend = job.contender.removesuffix(REPLAYING)
    if backend == "eager":
        return model
    start_up(backend)
    if backend != job.contender:
        return torch.compile(model, backend=backend, dynamic=False, mode="reduce-overhead")
    return torch.compile(model, backend=backend, dynamic=False, options={"dump": job.dump} if job.dump else None)


def allow_tf32(in_matmuls: bool, in_convolutions: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = in_matmuls
    torch.backends.cudnn.allow_tf32 = in_convolutions


def converted(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.detach().to(dtype).requires_grad_(x.requires_grad) if x.is_floating_point() else x


def distance(got: Sequence[Tensor], want: Sequence[Tensor]) -> float:
    """The worst norm(got - want) / norm(want); a result that is all rounding noise is scaled by the largest one."""
    pairs = list(zip(tree_leaves(got), tree_leaves(want), strict=True))
    if any(a.shape != b.shape for a, b in pairs):
        return math.inf
    gaps, sizes = torch.stack([torch.stack([(a - b).norm(), b.norm()]).detach() for a, b in pairs]).unbind(1)
    return (gaps / sizes.clamp(min=1e-3 * sizes.max())).nan_to_num(math.inf).max().item()


def seconds_of_calls(call: Callable[[], object], count: int) -> float:
    """Of each, back to back: the host's time or the GPU's, whichever is longer."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def seconds_on_gpu(call: Callable[[], object], count: int = 8) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(HEAD_START_CYCLES)
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / count


def describe_machine() -> tuple[str, float]:
    """Its name, and the bytes that a copy reads and writes in a second."""
    source, target = torch.randn(MATRIX, device="cuda"), torch.empty(MATRIX, device="cuda")
    seconds = min(seconds_on_gpu(lambda: target.copy_(source)) for _ in range(20))
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", 2 * source.nbytes / seconds


class Contender:
    """It holds no inputs between requests, since dozens share the GPU."""

    def __init__(self, job: Job) -> None:
        self._job, self._dtype = job, getattr(torch, job.dtype)
        torch.manual_seed(0)
        with torch.device("cuda"):
            self._work = ENTRIES[job.workload].build()
        model = self._work.model
        if isinstance(model, nn.Module):
            model.to(self._dtype).train(self._work.train)
        inputs = self._begin()
        self._seed = torch.randn_like(model(*inputs)) if self._work.train else None
        self._step = self._step_of(compiled(model, job), model, self._seed)

    def check(self) -> Checked:
        """The error is that from eager in float32 with no TF32, and may be four times eager's own."""
        inputs = self._begin()
        first_call = seconds_of_calls(lambda: self._call(inputs), 1)
        seconds_of_calls(lambda: self._call(inputs), 4)
        with torch.no_grad():  # what a replay has recorded must not be stale
            for x, fresh in zip(inputs, self._begin(), strict=True):
                x.copy_(fresh)
        exact = self._exact(inputs)
        model = self._work.model
        allowed = max(TOLERANCE, 4 * distance(self._step_of(model, model, self._seed)(*inputs), exact))
        got = self._call(inputs)
        moved = sum(x.nbytes for x in tree_leaves([inputs, got]))
        return Checked(first_call=first_call, error=distance(got, exact), allowed=allowed, bytes=moved)

    def time(self) -> list[float]:
        inputs = self._begin()

        def call() -> None:
            self._call(inputs)

        seconds_of_calls(call, 4)  # these inputs have new addresses, for which graphs are recorded
        if ENTRIES[self._job.workload].group == MEMORY:
            return [seconds_on_gpu(call) for _ in range(ROUNDS)]
        count = max(3, round(ROUND_SECONDS / seconds_of_calls(call, 3)))
        return [seconds_of_calls(call, count) for _ in range(ROUNDS)]

    def profile(self, lines: int = 14) -> str:
        inputs = self._begin()
        self._call(inputs)
        torch.cuda.synchronize()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            seconds_of_calls(lambda: self._call(inputs), 1)
        kernels = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        times: Counter[str] = Counter()
        for event in kernels:
            times[event.name] += event.device_time
        counts = Counter(event.name for event in kernels)
        top = [f"{spent:9.1f} us {counts[name]:4} x {name[:110]}" for name, spent in times.most_common(lines)]
        return "\n".join([f"{self._job}: {len(kernels)} kernels, {times.total():.1f} us", *top])

    def _begin(self) -> tuple[Tensor, ...]:
        """Sets the workload's modes, and draws inputs."""
        torch.set_grad_enabled(self._work.train)
        allow_tf32(self._job.tf32, in_convolutions=True)
        with torch.device("cuda"):
            return tuple(converted(x, self._dtype) for x in self._work.draw_inputs())

    def _call(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if self._job.contender == "inductor" + REPLAYING:
            torch.compiler.cudagraph_mark_step_begin()
        return self._step(*inputs)

    def _exact(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        model = self._work.model
        model = copy.deepcopy(model).float() if isinstance(model, nn.Module) else model
        allow_tf32(False, in_convolutions=False)
        step = self._step_of(model, model, None if self._seed is None else self._seed.float())
        results = step(*(converted(x, torch.float32) for x in inputs))
        allow_tf32(self._job.tf32, in_convolutions=True)
        return results

    @staticmethod
    def _step_of(function: Callable[..., Tensor], model: Callable[..., Tensor], seed: Tensor | None) -> Step:
        return as_step(function, list(model.parameters()) if isinstance(model, nn.Module) else [], seed)
