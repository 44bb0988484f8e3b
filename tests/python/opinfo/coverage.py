"""The page docs/coverage.md."""

import textwrap
from collections import Counter

import torch
from tests.python.opinfo.entries import Plan
from tests.python.opinfo.verdict import Status, Verdict

FAMILIES = {"nn.functional.": "`nn.functional`", "linalg.": "`linalg`", "fft.": "`fft`", "special.": "`special`"}
OTHERS = "All others"


def family_of(name: str) -> str:
    return next((family for prefix, family in FAMILIES.items() if name.startswith(prefix)), OTHERS)


def paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 120, break_on_hyphens=False)


def table(header: list[str], rows: list[list[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def introduction(verdicts: dict[str, Verdict], plan: Plan) -> list[str]:
    matching = [verdict for verdict in verdicts.values() if verdict.status == Status.MATCHES]
    return [
        "# Operator coverage under torch.compile",
        paragraph(f"""
            {len(matching)} of the {len(verdicts)} entries in the OpInfo database of PyTorch
            {torch.__version__.split("+")[0]} compile with no fallback and match eager, on
            {sum(verdict.samples for verdict in matching):,} samples, of which
            {sum(verdict.gradients for verdict in matching):,} include gradients.
            {sum(verdict.kernels == 0 for verdict in matching)} of those entries run no kernel, as they only make views
            or numbers. `make opinfo` writes this page."""),
        "## Method",
        paragraph(f"""
            Each entry is compiled with `fullgraph=True` on up to {plan.samples} of its `float32` samples, and on up to
            {plan.other_samples} each in one other float dtype and one integer or bool dtype. Every third sample has
            its tensors transposed in memory, with gaps between the elements, unless that changes
            eager's own answer. Results, inputs after the
            call and gradients are compared with eager's. An entry has the outcome of its worst sample, and a sample
            that was not tried may still fall back. Complex dtypes are tried only where an entry has no other."""),
        paragraph("""
            Integers must be equal. The tolerance, relative and absolute, is 1e-9 in `float64`, 2e-5 in `float32`, 2e-3
            in `float16` and 2e-2 in `bfloat16`. A result outside it passes only if it is at most four times as far from
            the `float64` result as eager's is. Where PyTorch leaves the order of equal elements open (`topk`,
            `kthvalue`, `mode`, unstable sorts), positions are compared only in `float32` and `float64`."""),
        paragraph("""
            `make opinfo ARGS="--seed 1 --dynamic 'index_*'"` tries other samples, with symbolic sizes, on some entries,
            and leaves this page alone."""),
    ]


def coverage_page(verdicts: dict[str, Verdict], plan: Plan) -> str:
    totals = Counter((verdict.status, family_of(name)) for name, verdict in verdicts.items())
    families = [*FAMILIES.values(), OTHERS]
    counts = {status: [totals[status, family] for family in families] for status in Status}
    rows = [[status.value, sum(row), *row] for status, row in counts.items()]
    parts = [*introduction(verdicts, plan), "## Outcomes", table(["Outcome", "Entries", *families], rows)]
    for status in (*list(Status)[1:], Status.MATCHES):
        if names := sorted(name for name, verdict in verdicts.items() if verdict.status == status):
            parts += [f"## {status.value}", paragraph(", ".join(f"`{name}`" for name in names))]
    return "\n\n".join(parts) + "\n"
