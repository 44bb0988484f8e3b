"""Holds the backend against eager PyTorch on the entries of the OpInfo database."""

import argparse
import os
import sys
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

from tests.python.opinfo.coverage import coverage_page
from tests.python.opinfo.entries import ENTRIES, Plan
from tests.python.opinfo.verdict import Status
from tests.python.opinfo.workers import check_entries


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.python.opinfo", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of entries, with wildcards (default: all)")
    parser.add_argument("--samples", type=int, default=Plan.samples, help="at most so many in float32")
    parser.add_argument("--other-samples", type=int, default=Plan.other_samples, help="likewise in two other dtypes")
    parser.add_argument("--seed", type=int, default=Plan.seed, help="chooses the samples and the other dtypes")
    parser.add_argument("--dynamic", action="store_true", help="compile with symbolic sizes")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes at once")
    parser.add_argument("--page", type=Path, help="write the coverage page here")
    options = parser.parse_args()

    names = [name for name in ENTRIES if any(fnmatchcase(name, pattern) for pattern in options.patterns)]
    if not names:
        parser.error("no entry has such a name")
    plan = Plan(options.samples, options.other_samples, options.seed, options.dynamic)
    verdicts = {}
    for name, verdict in check_entries(names, plan, options.jobs):
        verdicts[name] = verdict
        print(verdict.status.name, name, verdict.detail, flush=True)
    totals = Counter(verdict.status for verdict in verdicts.values())
    print(", ".join(f"{totals[status]} {status.name}" for status in Status))
    if options.page:
        options.page.write_text(coverage_page(verdicts, plan))
    return any(verdict.is_failure for verdict in verdicts.values())


sys.exit(main())
