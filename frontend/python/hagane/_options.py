"""What `mode=` and `options=` of torch.compile may say."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

MODES = {
    "default": (),
    "reduce-overhead": ("cuda_graphs",),
    "max-autotune": ("cuda_graphs", "max_autotune"),
    "max-autotune-no-cudagraphs": ("max_autotune",),
}


@dataclass(frozen=True)
class Options:
    cuda_graphs: bool = False
    dump: str = ""  # a folder for every stage of each compile
    fallback: bool = True
    freezing: bool = False
    max_autotune: bool = False
    memory_budget: int = 0  # bytes for the forward and backward pass of each graph; 0 for no limit
    tuning_file: str = ""
    tuning_seconds: float = 0.0  # for each program; 0 leaves it to the tuner
    verify: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.memory_budget < 2**63:
            raise ValueError(f"hagane: memory_budget cannot be {self.memory_budget}")

    @staticmethod
    def parse(mode: str | None, options: Mapping[str, Any] | None) -> Options:
        if mode is not None and mode not in MODES:
            raise ValueError(f"hagane: unknown mode {mode!r}; the modes are {', '.join(MODES)}")
        settings: dict[str, Any] = dict.fromkeys(MODES[mode or "default"], True)
        defaults = {field.name: field.default for field in fields(Options)}
        for key, given in (options or {}).items():
            name = str(key).replace("-", "_")
            if name not in defaults:
                raise ValueError(f"hagane: unknown option {key!r}; the options are {', '.join(defaults)}")
            settings[name] = os.fspath(given) if isinstance(given, os.PathLike) else given
            if type(given) is int and isinstance(defaults[name], float):
                settings[name] = float(given)
            if not isinstance(settings[name], kind := type(defaults[name])):
                wanted = "an int" if kind is int else f"a {kind.__name__}"
                raise TypeError(f"hagane: the option {key!r} takes {wanted}, not {given!r}")
        return Options(**settings)
