"""Hagane as a backend of PyTorch: `torch.compile(model, backend="hagane")`. Only the names in `__all__` are public."""

import torch as _torch  # noqa: F401  # first, so that the compiler finds its threads

from hagane._compilation import backend
from hagane._core import Error, __version__
from hagane._exporting import export
from hagane._failures import synchronize
from hagane._report import explain

__all__ = ["Error", "__version__", "backend", "explain", "export", "synchronize"]
