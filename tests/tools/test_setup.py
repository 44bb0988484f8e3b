"""tools/setup.sh on a pretend system, whose package manager only takes notes."""

import os
import subprocess
from pathlib import Path

import pytest

SETUP = Path(__file__).resolve().parents[2] / "tools" / "setup.sh"

PROGRAMS = {
    "sudo": 'exec "$@"',
    "dpkg-query": 'grep -qxF -- "${@: -1}" installed && printf installed',
    "apt-cache": 'grep "^$2" offered',
    "apt-get": 'echo "$*" >>calls; [[ $2 != install ]] || printf "%s\\n" "${@:5}" >>installed',
    "python3": 'echo venv >>calls; install -D bin/python "${@: -1}/bin/python"',
    "python": '[[ $1 == -c ]] || echo "$2 $3" >>calls',
}


@pytest.fixture(autouse=True)
def pretend_system(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bin").mkdir()
    for name, script in PROGRAMS.items():
        Path("bin", name).write_text(f"#!/bin/bash\n{script}\n")
        Path("bin", name).chmod(0o755)
    Path("installed").touch()
    Path("offered").write_text("catch2\nllvm-14-dev\nllvm-19-dev\nllvm-20-dev\n")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))


def set_up(goal, code=0):
    """What the script said, and what it asked of apt and Python."""
    Path("calls").write_text("")
    result = subprocess.run([SETUP, goal], capture_output=True, text=True, check=False)
    assert result.returncode == code, result.stderr
    return result.stderr, Path("calls").read_text()


def test_a_build_installs_the_newest_llvm_says_so_and_needs_no_python():
    said, calls = set_up("build")
    assert all(package in said and package in calls for package in ("llvm-20-dev", "catch2", "libpcre2-dev"))
    assert calls.count("update") == 1
    assert not any(word in calls for word in ("llvm-19", "clang", "python", "venv", "pip"))


def test_an_installed_llvm_is_kept_and_the_linters_match_it():
    Path("installed").write_text("llvm-19-dev\n")
    _, calls = set_up("test")
    assert "clang-tidy-19" in calls
    assert "llvm-" not in calls


def test_a_second_run_does_nothing_until_the_requirements_change():
    assert set_up("test")[1].endswith("venv\npip install\n")
    assert set_up("test") == ("", "")
    Path("my cache/hagane-dev/venv/requirements.txt").write_text("numpy==1.0\n")
    assert set_up("test")[1] == "pip install\n"


def test_a_system_without_a_recent_llvm_is_told_so():
    Path("offered").write_text("catch2\nllvm-14-dev\n")
    said, calls = set_up("build", code=1)
    assert "no LLVM 19 or later" in said
    assert "install" not in calls
