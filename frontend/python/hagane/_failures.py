"""The checks that kernels fail, as exceptions. The CPU raises them in the call, and a GPU when it is next asked."""

import atexit
import re
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from hagane import _core

# For an index out of range, eager raises a RuntimeError in these ops and an IndexError in the others.
RAISE_RUNTIME_ERROR = ("gather", "scatter", "take_along_dim", "one_hot", "_embedding_bag", "max_unpool")
# In these it depends on which of its kernels runs.
RAISE_EITHER = ("index_select", "index_add", "index_reduce")
# `Call.checked` fails as a gather, with its complaint after the name of the op.
COMPLAINT = re.compile(r"(\S+: .+): index 1 is out of range for size 1(.*)")


class IndexOutOfRange(_core.Error, IndexError):
    pass


def as_eager_raises(failure: _core.IndexFailure) -> Exception:
    message = str(failure)
    if checked := COMPLAINT.fullmatch(message):
        return RuntimeError("".join(checked.groups()))
    if message.startswith(RAISE_EITHER):
        return IndexOutOfRange(message)
    return RuntimeError(message) if message.startswith(RAISE_RUNTIME_ERROR) else IndexError(message)


def ask(question: Callable[[int], None], gpu: int) -> None:
    try:
        question(gpu)
    except _core.IndexFailure as failure:
        raise as_eager_raises(failure) from None


def synchronize(device: torch.device | str | int | None = None) -> None:
    """Waits for a GPU, by default the current one, and raises the error of a check that a kernel has failed there."""
    ask(_core.synchronize, torch.cuda._get_device_index(device, optional=True))


def read_count(count: Tensor) -> int:
    """A size that a Program has computed. It means nothing if that Program failed."""
    size = int(count)
    if count.is_cuda:
        ask(_core.raise_if_failed, count.device.index)
    return size


@cache
def report_at_exit(device: torch.device) -> None:
    """So that a failure in the last call is printed, although no later one raises it."""
    atexit.register(ask, _core.raise_if_failed, device.index)
