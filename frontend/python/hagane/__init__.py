"""Hagane as a backend of PyTorch: `torch.compile(model, backend="hagane")`."""

import torch  # noqa: F401  # first, so that the compiler finds its threads

from hagane._core import Error, version
from hagane.compilation import backend
from hagane.exporting import export
from hagane.failures import synchronize
from hagane.report import explain

__all__ = ["Error", "backend", "explain", "export", "synchronize"]
__version__ = version
