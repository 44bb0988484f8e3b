"""Where the repository, the development cache and the linters' programs are."""

import os
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hagane-dev"


def first_installed(names: list[str]) -> str:
    for name in names:
        if path := shutil.which(name):
            return path
    sys.exit(f"lint: {names[-1]} is not installed; `tools/setup.sh test` installs it")


def llvm_tool(name: str) -> str:
    """The newest version installed, since Debian's unversioned name may be an old one."""
    return first_installed([*(f"{name}-{version}" for version in range(30, 18, -1)), name])


def python_tool(name: str) -> str:
    return first_installed([str(CACHE / "venv" / "bin" / name), name])
