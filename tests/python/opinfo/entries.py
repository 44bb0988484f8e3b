"""The entries of the database, and which of their samples are tried."""

import random
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from tests.python.device import DEVICE
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.opinfo.core import SampleInput

# The database reseeds inside some of its ops, which Dynamo cannot trace. The harness seeds before each call instead.
common_methods_invocations.wrapper_set_seed = lambda op, *arguments, **keywords: op(*arguments, **keywords)

ENTRIES = {entry.full_name: entry for entry in common_methods_invocations.op_db}

OTHER_FLOATS = (torch.bfloat16, torch.float16, torch.float64)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


@dataclass(frozen=True)
class Plan:
    samples: int = 6  # in float32
    other_samples: int = 2  # in one other float dtype, and as many in one integer dtype
    seed: int = 0  # chooses the samples, their values and the other dtypes
    dynamic: bool = False


def runs_of(name: str, plan: Plan) -> Iterator[tuple[torch.dtype, int]]:
    """Dtypes, each with a number of samples."""
    supported = ENTRIES[name].supported_dtypes(DEVICE)
    chooser = random.Random(zlib.crc32(name.encode()) + plan.seed)
    if torch.float32 in supported:
        yield torch.float32, plan.samples
    for family in (OTHER_FLOATS, INTEGERS):
        if dtypes := [dtype for dtype in family if dtype in supported]:
            yield chooser.choice(dtypes), plan.other_samples if torch.float32 in supported else plan.samples
    if not supported & {torch.float32, *OTHER_FLOATS, *INTEGERS} and torch.complex64 in supported:
        yield torch.complex64, plan.other_samples


def with_gaps(sample: SampleInput) -> SampleInput:
    """The same values, in tensors whose axes lie in memory in reverse order and whose elements lie apart."""

    def spread(x: object) -> object:
        if not isinstance(x, torch.Tensor) or x.layout != torch.strided or not x.is_contiguous():
            return x
        backwards = x.detach().permute(list(reversed(range(x.dim()))))
        view = torch.stack([torch.zeros_like(backwards), backwards], -1).contiguous()[..., 1]
        return view.permute(list(reversed(range(x.dim())))).requires_grad_(x.requires_grad)

    return sample.transform(spread)


def samples_of(name: str, plan: Plan) -> Iterator[tuple[str, SampleInput]]:
    """Each with a label. Where there are too many, one comes from each of equally long stretches."""
    entry = ENTRIES[name]
    chooser = random.Random(plan.seed)
    for dtype, limit in runs_of(name, plan):
        differentiable = entry.supports_autograd and dtype in entry.supported_backward_dtypes(DEVICE)
        torch.manual_seed(plan.seed)
        samples = (
            list(entry.sample_inputs(DEVICE, dtype, requires_grad=differentiable, set_seed=False)) if limit else []
        )
        count = min(limit, len(samples))
        for stretch in range(count):
            position = chooser.randrange(stretch * len(samples) // count, (stretch + 1) * len(samples) // count)
            yield f"{str(dtype).removeprefix('torch.')} sample {position}", samples[position]
