"""An outside project builds against the installed package. Its sources are the README's programs."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(Outside CXX)
find_package(Hagane REQUIRED)
file(GLOB sources *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE Hagane::hagane)
endforeach()
"""


def run(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a prefix")
    run("cmake", "--install", Path(os.environ["HAGANE_BIN"]).parent, "--prefix", folder)
    return folder


def test_the_readme_programs_build_and_run_without_llvm_or_fmt_headers(prefix, tmp_path):
    programs = re.findall(r"^```cpp\n(.*?)^```", (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE)
    assert programs
    for number, program in enumerate(programs):
        (tmp_path / f"readme_{number}.cpp").write_text(program)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)

    build = tmp_path / "build"
    run("cmake", "-S", tmp_path, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    for number in range(len(programs)):
        run(build / f"readme_{number}", cwd=tmp_path)

    headers = run("ninja", "-C", build, "-t", "deps")
    assert str(prefix / "include" / "hagane" / "hagane.h") in headers
    assert not re.findall(rf"/(?:llvm|fmt|nlohmann)/.*|{re.escape(str(ROOT))}/.*", headers)


def test_the_library_exports_only_its_own_names_and_needs_no_shared_llvm(prefix):
    (library,) = prefix.glob("lib*/**/libhagane.so")
    symbols = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    assert symbols
    assert [symbol for symbol in symbols if not re.match(r"_Z[A-Z]*6hagane", symbol)] == []
    assert not re.findall(r"NEEDED.*(?:LLVM|z3).*", run("readelf", "--dynamic", library))


def test_the_installed_command_finds_the_library(prefix):
    assert run(prefix / "bin" / "hagane", "--version").startswith("hagane ")
