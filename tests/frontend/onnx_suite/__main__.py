"""Runs the node tests of the `onnx` package."""

import argparse
import sys
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

from tests.frontend.onnx_suite.cases import Status, check, check_export, node_tests
from tests.frontend.onnx_suite.page import coverage_page
from tests.frontend.onnx_suite.runner import Runner


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.frontend.onnx_suite", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of tests, with wildcards (default: all)")
    parser.add_argument("--task", choices=["compiled", "dynamic", "uncompiled"], default="compiled")
    parser.add_argument("--export", type=int, metavar="OPSET", help="export each test again, and run that instead")
    parser.add_argument("--page", type=Path, help="write the coverage page here")
    options = parser.parse_args()

    cases = [case for case in node_tests() if any(fnmatchcase(case.name, pattern) for pattern in options.patterns)]
    if not cases:
        parser.error("no test has such a name")
    results = []
    with Runner() as runner:
        for case in cases:
            verdict = (
                check_export(case, runner, options.export) if options.export else check(case, runner, options.task)
            )
            results.append((case, verdict))
            print(verdict.status.name, case.name, verdict.detail, flush=True)
    totals = Counter(verdict.status for _, verdict in results)
    print(", ".join(f"{totals[status]} {status.name}" for status in Status))
    if options.page:
        options.page.write_text(coverage_page(results))
    return any(verdict.is_failure for _, verdict in results)


sys.exit(main())
