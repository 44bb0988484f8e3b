"""An outside project builds against the installed package."""

import os
import re
from pathlib import Path

import pytest
from tests.tools.outside_project import check_installation, run


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a prefix")
    run("cmake", "--install", Path(os.environ["HAGANE_BIN"]).parent, "--prefix", folder)
    return folder


def test_the_readme_programs_build_and_run_without_llvm_or_fmt_headers(prefix, tmp_path):
    check_installation(prefix, tmp_path)


def test_the_library_exports_only_its_own_names_and_needs_no_shared_llvm(prefix):
    (library,) = prefix.glob("lib*/**/libhagane.so")
    symbols = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    assert symbols
    assert [symbol for symbol in symbols if not re.match(r"_Z[A-Z]*6hagane", symbol)] == []
    assert not re.findall(r"NEEDED.*(?:LLVM|z3).*", run("readelf", "--dynamic", library))
