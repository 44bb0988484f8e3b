"""Where the tests' tensors lie: on the CPU, or with HAGANE_TEST_GPU=1 on the GPU."""

import os
from contextlib import contextmanager

import pytest
import torch

import hagane

ON_GPU = os.environ.get("HAGANE_TEST_GPU") == "1"
DEVICE = "cuda" if ON_GPU else "cpu"

cpu_only = pytest.mark.skipif(ON_GPU, reason="it is about the CPU")
gpu_only = pytest.mark.skipif(not ON_GPU, reason="it needs a GPU and HAGANE_TEST_GPU=1")


def allow_tf32_in_convolutions(allowed):
    """Importing OpInfo forbids the assignment to `torch.backends.cudnn.allow_tf32`."""
    torch._C._set_cudnn_allow_tf32(allowed)


def use_device():
    if ON_GPU:
        torch.set_default_device(DEVICE)
        allow_tf32_in_convolutions(False)


@contextmanager
def tf32_allowed(in_matmuls, in_convolutions):
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = in_matmuls
    allow_tf32_in_convolutions(in_convolutions)
    try:
        yield
    finally:
        matmul.allow_tf32 = before[0]
        allow_tf32_in_convolutions(before[1])


def finish(result=None):
    """Gives `result`, but raises the error of any check that a kernel has failed."""
    if ON_GPU:
        hagane.synchronize()
    return result


def error_in_eager(function, *inputs):
    """Its type. On a GPU, eager would assert, which ends the context."""
    with torch.device("cpu"), pytest.raises((IndexError, RuntimeError)) as caught:
        function(*(x.cpu() for x in inputs))
    return caught.type
