"""The C++ API on a GPU against PyTorch on the CPU. A real GPU runs all the cases, and the stand-in a sample."""

import os

import pytest
from tests.frontend.test_parity import CASES, MAY_COMPILE_AGAIN, PROGRAM, check_case, serve

ON_REAL_GPU = os.environ.get("HAGANE_TEST_GPU") == "1"
CHOSEN = list(enumerate(CASES))[:: 1 if ON_REAL_GPU else 16]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    launcher = [] if ON_REAL_GPU else [PROGRAM.with_name("on_stand_in")]
    yield from serve(tmp_path_factory.mktemp("parity"), "cuda", launcher)


@pytest.mark.parametrize(("number", "expression"), CHOSEN, ids=[expression for _, expression in CHOSEN])
def test_case(program, number, expression):
    report = check_case(program, number, expression)
    moves_a_module = "filled(" in expression
    assert moves_a_module or MAY_COMPILE_AGAIN.search(expression) or " 0 recompiles, 0 graph breaks" in report, report
