"""Times the PyTorch backend beside its peers: each in its own process, from an empty cache, in alternating rounds.

Run it as `make bench`, or as `python -m bench.measure` with tools/ and the build's python/ on PYTHONPATH.
"""

import argparse
import json
import os
import platform
import re
import select
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path

from bench import chart, tables
from bench.programs import BIN
from bench.results import OURS, PEERS, TRACING, Row, Run, Timing
from bench.workloads import WORKLOADS

CONTENDERS = [TRACING, *PEERS, *OURS]
PEAK = BIN / "hagane_peak"
COMPILE_TIMEOUT, ROUND_TIMEOUT = 1200, 120
REST_SECONDS = 0.25  # lets the threads of the contender before stop spinning


class Contender:
    """A process that runs contender.py."""

    def __init__(self, workload: str, name: str, python: str, stack: ExitStack) -> None:
        self.timing = Timing()
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        environment = os.environ | {
            "TORCHINDUCTOR_CACHE_DIR": scratch,
            "HAGANE_CACHE_DIR": scratch,
            "TMPDIR": scratch,
            # Freed memory stays in the process, so that nobody wins on the other's page faults.
            "MALLOC_MMAP_MAX_": "0",
            "MALLOC_TRIM_THRESHOLD_": str(1 << 33),
        }
        self._log = Path(scratch, "log")
        with self._log.open("w") as log:
            command = [python, "-B", "-m", "bench.contender", workload, name]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, bufsize=0, env=environment
            )
        stack.enter_context(self._process)
        stack.callback(self._process.kill)

    def answer(self, timeout: float) -> bytes:
        """Its next line. If it has died or hung there is none, and its timing says why."""
        output = self._process.stdout
        if output and select.select([output], [], [], timeout)[0] and (line := output.readline()):
            return line
        self._process.kill()
        last_lines = " | ".join(self._log.read_text(errors="replace").strip().splitlines()[-3:])
        self.timing.problem = f"status {self._process.wait()}: {last_lines}"
        return b""

    def time_a_round(self) -> None:
        if self.timing.problem or self._process.stdin is None:
            return
        time.sleep(REST_SECONDS)
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"\n")
        if line := self.answer(ROUND_TIMEOUT):
            self.timing.rounds.append(float(line))


def measure(workload: str, options: argparse.Namespace) -> Row:
    row = Row(workload, WORKLOADS[workload][0])
    with ExitStack() as stack:
        contenders = []
        for name in options.contenders:
            python = options.onnx_python if name == "onnxruntime" else sys.executable
            contender = Contender(workload, name, python, stack)
            if report := json.loads(contender.answer(COMPILE_TIMEOUT) or "{}"):
                if "skipped" in report:
                    continue
                row.flops, row.bytes = report.pop("flops"), report.pop("bytes")
                contender.timing = Timing(**report)
            contenders.append(contender)
            row.timings[name] = contender.timing
        for _ in range(options.rounds):
            for contender in contenders:
                contender.time_a_round()
    peaks = subprocess.check_output([PEAK, str(max(row.bytes, 1))])
    row.peak_flops, row.peak_bandwidth = map(float, peaks.split())
    return row


def show(row: Row) -> None:
    print(row.name)
    for name, timing in row.timings.items():
        if timing.problem:
            print(f"  {name:13} failed: {timing.problem}")
            continue
        print(
            f"  {name:13} {timing.seconds * 1e3:9.3f} ms {row.flops / timing.seconds / 1e9:6.0f} GFLOP/s"
            f"  first call {timing.first_call:6.2f} s  ATen calls {timing.aten_calls:4}"
            + ("" if timing.is_right else f"  WRONG, by {timing.error}")
        )
    sys.stdout.flush()


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cpus = len(os.sched_getaffinity(0))
    parts = [model[1] if model else platform.machine(), f"{cpus} CPU{'' if cpus == 1 else 's'}", "float32"]
    for package, title in [("torch", "PyTorch"), ("onnxruntime", "ONNX Runtime")]:
        with suppress(metadata.PackageNotFoundError):
            parts.append(f"{title} {metadata.version(package)}")
    return ", ".join(parts)


def save(run: Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(run.to_json())
    (folder / "results.md").write_text(tables.markdown(run))
    (folder / "speedup.svg").write_text(chart.svg(run))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench.measure", description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads or groups (default: all)")
    parser.add_argument(
        "--contenders", type=lambda text: text.split(","), default=CONTENDERS, help=f"of {','.join(CONTENDERS)}"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--onnx-python", default=sys.executable, help="an interpreter with onnxruntime and onnxscript")
    parser.add_argument("--output", type=Path, default=Path("build/bench"), help="for the JSON, tables and chart")
    parser.add_argument("--load", type=Path, metavar="JSON", help="measure nothing, and report this earlier run")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS) - {group for group, _ in WORKLOADS.values()}:
        parser.error(f"no such workload or group: {', '.join(sorted(unknown))}; there are {', '.join(WORKLOADS)}")
    if unknown := set(options.contenders) - set(CONTENDERS):
        parser.error(f"no such contender: {', '.join(sorted(unknown))}; there are {', '.join(CONTENDERS)}")
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")
    if not (needed := options.load or PEAK).is_file():
        parser.error(f"there is no {needed}")
    return options


def main() -> None:
    options = parse_options()
    if options.load:
        run = Run.from_json(options.load.read_text())
        save(run, options.output)
    else:
        run = Run(describe_machine())
        for name, (group, _) in WORKLOADS.items():
            if not options.names or {name, group} & set(options.names):
                run.rows.append(measure(name, options))
                show(run.rows[-1])
                save(run, options.output)
    print(f"\n{tables.markdown(run)}\nSaved in {options.output}")
    timings = [(f"{name} on {row.name}", row.timings.get(name)) for row in run.rows for name in OURS]
    if bad := [label for label, timing in timings if timing and not timing.is_right]:
        sys.exit(f"wrong or failed: {', '.join(bad)}")


if __name__ == "__main__":
    main()
