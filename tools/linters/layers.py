"""Keeps each folder to the layers below it, and LLVM and internal headers out of the public interface."""

from pathlib import Path

from linters.includes import Include, direct_includes, is_public

LIBRARY = {"ir", "autograd", "passes", "runtime", "codegen", "frontend"}

MAY_INCLUDE = {
    "ir": set(),
    "autograd": {"ir"},
    "passes": {"ir"},
    "runtime": {"ir"},
    "codegen": {"ir", "passes", "runtime"},
    "frontend": LIBRARY,
    "examples": LIBRARY,
    "tools": LIBRARY | {"examples"},
    "tests": LIBRARY | {"examples", "tools"},
}


def broken_rule(file: Path, include: Include) -> str | None:
    if include.target is None:
        if include.name.startswith(("llvm/", "llvm-c/")) and not file.is_relative_to("codegen/cpu"):
            return "LLVM headers belong in codegen/cpu"
        # The names of the standard library's headers have neither a folder nor an extension.
        if is_public(file) and not include.name.isidentifier():
            return "a public header may include no other library"
        return None

    folder, other = file.parts[0], include.target.parts[0]
    if other != folder and other not in MAY_INCLUDE.get(folder, set()):
        return f"{folder}/ may not include {other}/"
    if is_public(file) and not is_public(include.target):
        return "a public header may include only public headers"
    if folder == "examples" and other in LIBRARY and not is_public(include.target):
        return "an example may include only public headers"
    return None


def check(files: list[Path]) -> bool:
    clean = True
    for file in files:
        for include in direct_includes(file):
            if rule := broken_rule(file, include):
                print(f"{file}:{include.line}: error: includes {include.name}, but {rule}")
                clean = False
    return clean
