"""Hagane reaches other projects: as CPack's packages, and as the last commit from a git URL.

`make test-packages` runs this. The builds lie inside the fetched source, so that ccache sees the same paths each time.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from tests.tools.outside_project import ROOT, build_and_run, check_installation, configure, run, write_project

BUILD = Path(os.environ["HAGANE_BIN"]).resolve().parent
VERSION = re.search(r"project\(Hagane VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
WITHOUT_PARTS = [f"-DHAGANE_WITH_{part}=OFF" for part in ("MPI", "ONNX", "PYTHON")]

FETCH = """
include(FetchContent)
FetchContent_Declare(Hagane GIT_REPOSITORY {url} GIT_TAG {commit})
FetchContent_MakeAvailable(Hagane)
"""

# Settings that would break Hagane if it inherited them, and names that it has for its own tests and examples.
HEADSTRONG_PARENT = """
add_compile_options(-Werror -Wconversion -ffast-math)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/libraries)
enable_testing()
foreach(name IN ITEMS examples gpt2 test_ir)
  add_custom_target(${name})
endforeach()
"""


def package(pattern):
    (file,) = (BUILD / "packages").glob(pattern)
    return file


def test_programs_build_against_the_archive(tmp_path):
    run("tar", "-xf", package(f"hagane-{VERSION}-*.tar.gz"), "-C", tmp_path)
    (prefix,) = tmp_path.iterdir()
    assert not list(prefix.rglob("_core*"))
    check_installation(prefix, tmp_path / "project")


def test_programs_build_against_the_debian_package(tmp_path):
    run("dpkg-deb", "--extract", package(f"hagane_{VERSION}_*.deb"), tmp_path)
    check_installation(tmp_path / "usr", tmp_path / "project")


def owners(library):
    """The Debian packages that have a file of that name."""
    return {line.partition(":")[0] for line in run("dpkg-query", "--search", f"*/{library}").splitlines()}


@pytest.mark.parametrize("name", ["hagane", "hagane-mpi"])
def test_a_debian_package_depends_on_just_what_it_loads(name, tmp_path):
    if name == "hagane-mpi" and not (BUILD / "lib" / "libhagane_mpi.so").exists():
        pytest.skip("built without MPI")
    deb = package(f"{name}_{VERSION}_*.deb")
    depends = set(re.findall(r"(?:^|, )([^ ,\n]+)", run("dpkg-deb", "--field", deb, "Depends")))
    run("dpkg-deb", "--extract", deb, tmp_path)
    binaries = [*tmp_path.rglob("*.so"), *tmp_path.glob("usr/bin/*")]
    needed = set(re.findall(r"NEEDED.*\[(?!libhagane)(.*)\]", run("readelf", "--dynamic", *binaries)))
    wanted = [owners(library) & depends for library in needed]
    assert all(wanted)
    assert depends - set().union(*wanted) == ({"hagane"} if name == "hagane-mpi" else set())
    assert any("mpi" in library for library in needed) == (name == "hagane-mpi")


class Fetched:
    """The downloads of FetchContent, which all the projects here share."""

    def __init__(self, folder):
        self.option = f"-DFETCHCONTENT_BASE_DIR={folder / 'downloads'}"
        self.source = folder / "downloads" / "hagane-src"
        self.lines = FETCH.format(url=ROOT.as_uri(), commit=run("git", "rev-parse", "HEAD", cwd=ROOT).strip())
        write_project(folder / "first", self.lines)
        configure(folder / "first", folder / "first" / "build", self.option)


@pytest.fixture(scope="module")
def fetched(tmp_path_factory):
    return Fetched(tmp_path_factory.mktemp("fetched"))


def test_programs_build_through_fetch_content(fetched, tmp_path):
    programs = write_project(tmp_path, fetched.lines)
    build = fetched.source / "build" / "parent"
    assert "with -O2, since there is no build type" in configure(tmp_path, build, fetched.option)
    build_and_run(build, programs)
    assert re.search(r"^CMAKE_BUILD_TYPE:STRING=$", (build / "CMakeCache.txt").read_text(), re.MULTILINE)
    run("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()


def test_neither_project_changes_how_the_other_is_built(fetched, tmp_path):
    write_project(tmp_path, HEADSTRONG_PARENT + fetched.lines)
    build = tmp_path / "build"
    configure(tmp_path, build, fetched.option, "-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    commands = {Path(it["file"]): it["command"] for it in json.loads((build / "compile_commands.json").read_text())}

    parent, ours = commands[tmp_path / "readme_0.cpp"], commands[fetched.source / "ir" / "interpreter.cpp"]
    flags = set(re.findall(r" (-[DOWf]\S+)", parent))
    assert flags == {
        "-Werror",
        "-Wconversion",
        "-ffast-math",
        "-fvisibility=hidden",
    }
    assert {"-g", "-O2", "-fvisibility=default", "-std=c++20"} <= set(ours.split())
    assert "-Werror" not in ours
    assert ours.index("-fno-fast-math") > ours.index("-ffast-math")

    folders = {file.relative_to(fetched.source).parts[0] for file in commands if file.is_relative_to(fetched.source)}
    assert folders == {"ir", "autograd", "passes", "runtime", "codegen", "frontend"}
    assert not any("python" in file.parts for file in commands)
    targets = run("ninja", "-C", build, "-t", "targets", "all")
    assert re.search(r"^readme_0: CXX_EXECUTABLE", targets, re.MULTILINE)
    assert re.search(r"^libraries/libhagane.so", targets, re.MULTILINE)
    assert "Total Tests: 0" in run("ctest", "--test-dir", build, "--show-only")


def test_it_builds_without_mpi_onnx_and_python(fetched, tmp_path):
    build = fetched.source / "build" / "release"
    run("cmake", "--preset", "release", *WITHOUT_PARTS, cwd=fetched.source)
    run("cmake", "--build", build, "--target", "hagane_command")
    assert not list(build.glob("lib/*mpi*"))
    assert "protobuf" not in run("readelf", "--dynamic", build / "lib" / "libhagane.so")
    tests = run("ctest", "--test-dir", build, "--show-only")
    assert ": frontend" in tests
    assert ".py" not in tests

    (tmp_path / "model.hir").write_text("hir 1\ninput x : f32[2]\noutput y = neg(x)\n")
    (tmp_path / "model.onnx").write_bytes(b"\x08\x08")
    run(build / "bin" / "hagane", "run", "model.hir", cwd=tmp_path)
    for arguments in (["run", "model.onnx"], ["export", "model.hir", "--output", "new.onnx"]):
        result = subprocess.run([build / "bin" / "hagane", *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert (result.returncode, "has no ONNX" in result.stderr) == (1, True), result.stderr
    assert not (tmp_path / "new.onnx").exists()


def test_a_part_that_is_asked_for_and_missing_is_an_error(fetched, tmp_path):
    options = ["-DHAGANE_WITH_MPI=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON", "-DHAGANE_WITH_PYTHON=OFF"]
    with pytest.raises(AssertionError, match="HAGANE_WITH_MPI is ON, but that needs an MPI library"):
        configure(fetched.source, tmp_path, *options)
