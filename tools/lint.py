#!/usr/bin/env python3
"""Checks formatting, include layers, clang-tidy, ruff and mypy on the given files, or on the whole repository."""

import argparse
import subprocess
import sys
from pathlib import Path

from linters import layers, tidy
from linters.toolchain import ROOT, llvm_tool, python_tool


def repository_files() -> list[Path]:
    listing = subprocess.check_output(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT, text=True
    )
    return sorted(Path(name) for name in listing.split("\0") if (ROOT / name).is_file())


def select_files(paths: list[Path]) -> list[Path]:
    """The repository's files that are among `paths` or inside them, relative to its root."""
    files = repository_files()
    selected: set[Path] = set()
    for path in paths or [ROOT]:
        matches = [file for file in files if (ROOT / file).is_relative_to(path.resolve())]
        if not matches:
            sys.exit(f"lint: {path} names no file of this repository")
        selected.update(matches)
    return sorted(selected)


def run(command: list[str], files: list[Path]) -> bool:
    return not files or subprocess.run([*command, *files], cwd=ROOT, check=False).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, metavar="FILE", help="files or folders (default: all)")
    parser.add_argument("--preset", default="dev", help="the CMake preset that supplies compiler flags (default: dev)")
    parser.add_argument("-j", "--jobs", type=int, help="clang-tidy processes at once (default: one per core)")
    arguments = parser.parse_args()

    files = select_files(arguments.paths)
    cpp = [file for file in files if file.suffix in (".cpp", ".c", ".h")]
    python = [file for file in files if file.suffix == ".py"]
    typed_python = [file for file in python if file.parts[0] != "tests"]

    passed = {
        "clang-format": run([llvm_tool("clang-format"), "--dry-run", "--Werror"], cpp),
        "include layers": layers.check(cpp),
        "ruff format": run([python_tool("ruff"), "format", "--quiet", "--diff"], python),
        "ruff check": run([python_tool("ruff"), "check", "--quiet"], python),
        "mypy": run([python_tool("mypy"), "--no-error-summary"], typed_python),
        "clang-tidy": tidy.check(cpp, arguments.preset, arguments.jobs),
    }
    failed = [name for name, ok in passed.items() if not ok]
    print(f"lint: failed: {', '.join(failed)}" if failed else f"lint: {len(cpp) + len(python)} files are clean")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
