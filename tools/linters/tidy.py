"""Runs clang-tidy, and remembers clean sources by content so that all checkouts share the work."""

import hashlib
import json
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from linters.includes import files_read_by
from linters.toolchain import CACHE, ROOT, llvm_tool


def portable_flags(command: str) -> list[str]:
    """The flags that decide what the source means, which are the same for every preset and checkout."""
    flags = []
    words = iter(shlex.split(command))
    for word in words:
        if word == "-isystem":
            flags += [word, next(words)]
        elif word.startswith("-I"):
            flags.append("-I" + os.path.relpath(Path(word[2:]).resolve(), ROOT))
        elif word.startswith(("-D", "-W", "-std=")) and word != "-DNDEBUG":
            flags.append(word)
    return flags


def flags_by_source(preset: str) -> dict[Path, list[str]]:
    subprocess.run(["cmake", "--preset", preset], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    entries = json.loads((ROOT / "build" / preset / "compile_commands.json").read_text(encoding="utf-8"))
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    return {file.relative_to(ROOT): portable_flags(it) for file, it in commands.items() if file.is_relative_to(ROOT)}


def sources_covering(files: list[Path], sources: list[Path]) -> list[Path]:
    """clang-tidy sees a header only through a source, so each header needs one that includes it."""
    chosen = [file for file in files if file in sources]
    for header in (file for file in files if file.suffix == ".h"):
        if not any(header in files_read_by(source) for source in chosen):
            chosen += [source for source in sources if header in files_read_by(source)][:1]
    return chosen


def clean_marker(source: Path, flags: list[str], version: str) -> Path:
    """The file whose existence says that exactly this input was found clean."""
    files = sorted({Path(".clang-tidy"), *files_read_by(source)})
    contents = [(str(file), (ROOT / file).read_text(encoding="utf-8")) for file in files]
    return CACHE / "tidy" / hashlib.sha256(json.dumps([version, flags, contents]).encode()).hexdigest()


def check(files: list[Path], preset: str, jobs: int | None) -> bool:
    if not files:
        return True
    tool = llvm_tool("clang-tidy")
    version = subprocess.check_output([tool, "--version"], text=True).partition("Host CPU")[0]
    flags = flags_by_source(preset)
    sources = sources_covering(files, list(flags))

    def is_clean(source: Path) -> bool:
        marker = clean_marker(source, flags[source], version)
        if marker.exists():
            return True
        command = [tool, "--quiet", str(source), "--", *flags[source]]
        result = subprocess.run(command, cwd=ROOT, check=False, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout or result.stderr, end="", flush=True)
            return False
        print(f"clang-tidy: {source} is clean", flush=True)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
        return True

    with ThreadPoolExecutor(jobs or len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(is_clean, sources))
    return all(results)
