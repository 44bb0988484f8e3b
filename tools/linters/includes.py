"""Reads the #include lines of C++ files. All paths are relative to the repository root."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from linters.toolchain import ROOT

INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')


@dataclass(frozen=True)
class Include:
    line: int
    name: str
    target: Path | None  # None for a header from outside the repository.


def is_public(file: Path) -> bool:
    return file.parts[1:3] == ("include", "hagane")


def resolve(name: str, includer: Path) -> Path | None:
    for folder in [ROOT, *sorted(ROOT.glob("*/include")), ROOT / includer.parent]:
        candidate = (folder / name).resolve()
        if candidate.is_file() and candidate.is_relative_to(ROOT):
            return candidate.relative_to(ROOT)
    return None


@functools.cache
def direct_includes(file: Path) -> list[Include]:
    lines = (ROOT / file).read_text(encoding="utf-8").splitlines()
    matches = ((number, INCLUDE.match(line)) for number, line in enumerate(lines, 1))
    return [Include(number, match[1], resolve(match[1], file)) for number, match in matches if match]


@functools.cache
def files_read_by(source: Path) -> set[Path]:
    """`source` and every file of the repository that it includes, at any depth."""
    seen = {source}
    pending = [source]
    while pending:
        for include in direct_includes(pending.pop()):
            if include.target and include.target not in seen:
                seen.add(include.target)
                pending.append(include.target)
    return seen
