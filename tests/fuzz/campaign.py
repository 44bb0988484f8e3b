"""Runs the coverage-guided fuzzer of each parser in turn. The corpora and the findings stay in build/fuzz."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from tests.frontend.onnx_suite.cases import as_arrays, has_our_types, node_tests

PROGRAM = "build/sanitize/bin/fuzz_parsers"
FOLDER = Path("build/fuzz")
# Each input goes through a file, and some targets sync what they write.
IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
LONGEST_INPUT = 8192
LIMITS = [f"-max_len={LONGEST_INPUT}", "-timeout=30", "-malloc_limit_mb=512", "-rss_limit_mb=3072"]


def add_node_tests(corpus: Path) -> None:
    """Small integer inputs become initializers, since they may decide shapes."""
    for case in filter(has_our_types, node_tests()):
        graph = case.model.graph
        for port, x in zip(graph.input, as_arrays(case.data_sets[0][0]), strict=True):
            if x.size <= 8 and (x.dtype.kind in "bi" or x.ndim < 2):
                graph.initializer.append(onnx.numpy_helper.from_array(x, port.name))
        if case.model.ByteSize() <= LONGEST_INPUT // 2:
            (corpus / case.name).write_bytes(case.model.SerializeToString())


def fuzz(target: str, seconds: int) -> bool:
    folder = FOLDER / target
    if target == "onnx" and not any(folder.glob("corpus/test_*")):
        add_node_tests(folder / "corpus")
    options = [f"-max_total_time={seconds}", f"-dict={folder}/dictionary", f"-artifact_prefix={folder}/", *LIMITS]
    with (folder / "log").open("w") as log, tempfile.TemporaryDirectory(dir=IN_MEMORY) as scratch:
        environment = {"UBSAN_OPTIONS": "print_stacktrace=1", **os.environ}
        environment |= {"HAGANE_FUZZ_TARGET": target, "TMPDIR": scratch}
        code = subprocess.run(
            [PROGRAM, *options, folder / "corpus"], env=environment, stderr=log, check=False
        ).returncode
    progress = re.findall(r"^#(\d+)\s+\w+\s+cov: (\d+)", (folder / "log").read_text(errors="replace"), re.MULTILINE)
    inputs, edges = map(int, progress[-1] if progress else (0, 0))
    verdict = "no finding" if code == 0 else f"FAILED: see {folder}/log"
    print(f"{target:15} {inputs:12,} inputs {edges:7,} edges  {verdict}", flush=True)
    return code == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="default: all")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    arguments = parser.parse_args()
    subprocess.run([PROGRAM], env={**os.environ, "HAGANE_FUZZ_PREPARE": str(FOLDER)}, check=True)
    known = sorted(path.parent.name for path in FOLDER.glob("*/dictionary"))
    if unknown := set(arguments.targets) - set(known):
        parser.error(f"there is no target {min(unknown)}; those are {', '.join(known)}")
    passed = [fuzz(target, arguments.seconds) for target in arguments.targets or known]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
