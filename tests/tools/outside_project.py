"""A user's CMake project, whose sources are the README's programs."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(Outside CXX)
{lines}
file(GLOB sources *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${{name}} ${{source}})
  target_link_libraries(${{name}} PRIVATE Hagane::hagane)
endforeach()
"""


def run(*command, **settings):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def write_project(folder, lines):
    """The lines get Hagane. Gives the names of the programs."""
    programs = re.findall(r"^```cpp\n(.*?)^```", (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE)
    assert programs
    folder.mkdir(exist_ok=True)
    for number, program in enumerate(programs):
        (folder / f"readme_{number}.cpp").write_text(program)
    (folder / "CMakeLists.txt").write_text(PROJECT.format(lines=lines))
    return [f"readme_{number}" for number in range(len(programs))]


def configure(source, build, *options):
    return run("cmake", "-S", source, "-B", build, "-G", "Ninja", *options)


def build_and_run(build, programs):
    run("cmake", "--build", build)
    for program in programs:
        run(build / program, cwd=build)


def check_installation(prefix, folder):
    """The programs build against it and run, and need no header of LLVM, fmt or the checkout."""
    programs = write_project(folder, "find_package(Hagane REQUIRED)")
    configure(folder, folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    build_and_run(folder / "build", programs)
    headers = run("ninja", "-C", folder / "build", "-t", "deps")
    assert str(prefix / "include" / "hagane" / "hagane.h") in headers
    assert not re.findall(rf"/(?:llvm|fmt|nlohmann)/.*|{re.escape(str(ROOT))}/.*", headers)
    assert run(prefix / "bin" / "hagane", "--version").startswith("hagane ")
