"""The command on a deep graph, with a small stack."""

from tests.long.large_graphs import run_hir


def test_a_deep_chain_agrees_with_the_interpreter() -> None:
    _, output = run_hir("recurrence", 12_000, "--verify", "interpreter")
    assert "x2000" in output
