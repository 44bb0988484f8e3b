"""The reference names all that is public, and nothing else. What it names stays: if a name is gone, put it back."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from tests.tools.public_names import HEADERS, Entity, clang, public_names

from linters.includes import files_read_by
from linters.toolchain import ROOT

PACKAGE = ROOT / "frontend/python/hagane"


def section(page: str, title: str) -> str:
    return (ROOT / "docs" / page).read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]


def expand(word: str) -> list[str]:
    if match := re.search(r"\{(.*?)\}", word):
        return [name for part in match[1].split(",") for name in expand(word.replace(match[0], part, 1))]
    return [word]


def names(cell: str) -> list[str]:
    return [name for word in re.findall(r"`(.+?)`", cell) for name in expand(word.replace(r"\|", "|"))]


def rows(text: str) -> Iterator[list[str]]:
    """The cells of all tables, without their headings. An empty first cell repeats the one above it."""
    first = ""
    for body in re.findall(r"^\|---.*\n((?:\|.*\n)+)", text, re.MULTILINE):
        for line in body.splitlines():
            cells = [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
            first = cells[0] or first
            yield [first, *cells[1:]]


def first_column(page: str, title: str) -> set[str]:
    return {name for row in rows(section(page, title)) for name in names(row[0])}


def sources(*folders: str) -> Iterator[str]:
    for folder in folders:
        yield from (
            path.read_text() for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".c", ".cpp", ".py")
        )


@pytest.fixture(scope="module")
def declared() -> dict[str, dict[str, Entity]]:
    return public_names()


@pytest.fixture(scope="module")
def options() -> dict[str, list[tuple[str, str | None]]]:
    structs: dict[str, list[tuple[str, str | None]]] = {}
    for struct, name, default, meaning in rows((ROOT / "docs/reference_options.md").read_text().split("\n## C\n")[0]):
        assert meaning
        structs.setdefault(struct.strip("`"), []).append(
            (name.strip("`"), None if default == "required" else default[1:-1])
        )
    return structs


def test_each_header_declares_what_the_reference_says(declared, options):
    documented = set()
    for header, entities, members, _ in rows(section("reference.md", "C++")):
        for name in names(entities):
            fields = [field for field, _ in options.get(name, [])]
            documented |= {(header.strip("`"), name, member) for member in ["", *names(members), *fields]}
    found = {
        (header, name, member)
        for header, entities in declared.items()
        for name, entity in entities.items()
        for member in ["", *entity.members]
    }
    assert sorted(found - documented) == [], "missing from the reference"
    assert sorted(documented - found) == [], "gone from the headers"
    assert set(declared) - {header for header, _, _ in documented} == {"hagane.h"}


def test_options_have_the_order_and_the_defaults_of_the_reference(declared, options):
    structs = {name: entity.fields for entities in declared.values() for name, entity in entities.items()}
    assert {name: structs.get(name) for name in options} == options
    for name, fields in structs.items():
        if fields and name.endswith(("Options", "Arguments")):
            assert name in options
            # Under -Wextra, leaving out a field that has no initialiser is a warning.
            assert [field for field, default in fields if default is None] == [], name


def test_each_header_compiles_alone_and_one_includes_all(tmp_path):
    """Most start from tensor.h, which is therefore parsed only once."""
    (tensor,) = (header for header in HEADERS if header.name == "tensor.h")
    (tmp_path / "start.h").write_text("#include <hagane/tensor.h>\n")
    clang("-xc++-header", tmp_path / "start.h", "-o", tmp_path / "start.pch")
    for header in HEADERS:
        start = ["-include-pch", tmp_path / "start.pch"] if tensor in files_read_by(header) else []
        clang("-fsyntax-only", *start, "-xc++", "-", source=f"#include <hagane/{header.name}>\n")
    assert set(HEADERS) <= files_read_by(Path("frontend/include/hagane/hagane.h"))


def test_the_headers_leave_no_macro_to_rely_on():
    for header in ROOT.glob("*/include/hagane/**/*.h"):
        text = header.read_text()
        left = set(re.findall(r"^#define (\w+)", text, re.MULTILINE)) - set(re.findall(r"#undef (\w+)", text))
        assert [macro for macro in left if not macro.startswith("HAGANE_DETAIL_")] == [], header


def test_the_reference_has_each_environment_variable():
    read = set()
    for text in sources("ir", "autograd", "passes", "runtime", "codegen", "frontend", "tools/command"):
        pattern = r'"([A-Z][A-Z0-9_]{3,})"' if re.search(r"getenv|os\.environ", text) else r'"(HAGANE_[A-Z0-9_]+)"'
        read.update(re.findall(pattern, text))
    assert read == first_column("reference.md", "Environment variables")


def test_the_reference_has_the_names_and_the_options_of_the_python_package():
    exported = re.search(r"__all__ = (\[.*?\])", (PACKAGE / "__init__.py").read_text(), re.DOTALL)[1]
    assert {f"hagane.{name}" for name in ast.literal_eval(exported)} == first_column("reference.md", "Python")
    fields = re.findall(r"^    (\w+): .* = ", (PACKAGE / "_options.py").read_text(), re.MULTILINE)
    assert set(fields) == first_column("pytorch.md", "Options")


def test_the_reference_has_the_names_of_the_c_runtime():
    header = (ROOT / "runtime/aot/hagane_runtime.h").read_text()
    assert set(re.findall(r"\b(?:hagane_|Hagane|HAGANE_)\w+", header)) - {"HAGANE_RUNTIME_H"} == first_column(
        "reference.md", "C"
    )
    struct = header.split("struct HaganeOptions {")[1].split("}")[0]
    assert set(re.findall(r"(\w+);", struct)) == first_column("reference_options.md", "C")
