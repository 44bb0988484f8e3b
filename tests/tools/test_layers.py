"""The include check refuses what the architecture forbids, and nothing else."""

from pathlib import Path

import pytest

from linters.includes import Include, files_read_by, resolve
from linters.layers import broken_rule


@pytest.mark.parametrize(
    ("file", "name", "allowed"),
    [
        ("passes/fuse.cpp", "ir/graph.h", True),
        ("codegen/driver.cpp", "runtime/program.h", True),
        ("codegen/cpu/jit.cpp", "llvm/IR/Module.h", True),
        ("examples/demo.cpp", "hagane/threads.h", True),
        ("ir/include/hagane/error.h", "stdexcept", True),
        ("ir/graph.cpp", "runtime/program.h", False),
        ("ir/graph.cpp", "../runtime/program.h", False),
        ("passes/fuse.cpp", "hagane/threads.h", False),
        ("codegen/driver.cpp", "llvm/IR/Module.h", False),
        ("examples/demo.cpp", "ir/graph.h", False),
        ("ir/include/hagane/error.h", "fmt/format.h", False),
        ("ir/include/hagane/error.h", "ir/graph.h", False),
    ],
)
def test_includes_follow_the_layers(file, name, allowed):
    include = Include(1, name, resolve(name, Path(file)))
    assert (broken_rule(Path(file), include) is None) == allowed


def test_a_source_depends_on_the_headers_of_its_headers():
    assert Path("ir/include/hagane/error.h") in files_read_by(Path("codegen/driver.cpp"))
