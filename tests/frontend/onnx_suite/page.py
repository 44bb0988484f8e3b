"""The page docs/onnx_coverage.md."""

import re
import textwrap
from collections import Counter, defaultdict

import onnx
from onnx.backend.test.case.test_case import TestCase
from tests.frontend.onnx_suite.cases import Status, Verdict, has_our_types, nodes_of

from bench.tables import table


def paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 120, break_on_hyphens=False)


def reasons(verdict: Verdict) -> list[str]:
    if listed := re.search(r"not supported: (the (?:op|type) .*) \(", verdict.detail):
        return listed[1].split(", ")
    return [re.sub(r"^onnx::load: \S+ | \(\S+\).*$", "", verdict.detail)]


def counted(counts: Counter[str], prefix: str) -> str:
    names = sorted(name for name in counts if name.startswith(prefix))
    return paragraph(", ".join(f"`{name.removeprefix(prefix).strip(chr(34))}` {counts[name]}" for name in names))


def coverage_page(results: list[tuple[TestCase, Verdict]]) -> str:
    rows = [
        [
            status.value,
            *(str(sum(v.status == status and keep(c) for c, v in results)) for keep in (bool, has_our_types)),
        ]
        for status in Status
    ]
    passes: Counter[str] = Counter()
    refusals: Counter[str] = Counter()
    others = defaultdict(list)
    for case, verdict in results:
        if verdict.status == Status.PASSES:
            passes.update({node.op_type for node in nodes_of(case.model.graph)})
        elif verdict.status == Status.REFUSED:
            refusals.update(reasons(verdict))
        else:
            others[verdict.status].append(f"`{case.name}`")
    settings = sorted(name for name in refusals if not name.startswith(("the op ", "the type ")))
    parts = [
        "# ONNX's node tests",
        paragraph(f"""
            The {len(results):,} node tests of onnx {onnx.__version__}, each loaded, compiled and held to its own
            tolerances. `make onnx-tests` writes this page."""),
        table(["Outcome", "Tests", "Of those, with only Hagane's dtypes"], rows),
        "## Ops, with the passing tests that have them",
        counted(passes, ""),
        "## Refused ops, with the tests that have them",
        counted(refusals, "the op "),
        "## Refused types",
        counted(refusals, "the type "),
        "## Other refusals",
        table(["Message", "Tests"], [[name, str(refusals[name])] for name in settings]),
    ]
    for status, names in others.items():
        parts += [f"## {status.value}", paragraph(", ".join(names))]
    return "\n\n".join(parts) + "\n"
