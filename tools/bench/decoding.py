"""Holds the decoding of examples/gpt2 against the time that this machine takes just to read the model's weights.

Run it as `make bench-decoding`. The example and the plain reads take turns, and a figure is the median of the rounds.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from bench.tables import table

FILES = ["config.json", "model.safetensors", "vocab.json", "merges.txt"]
PROGRAMS = Path(os.environ.get("HAGANE_BIN", "build/release/bin"))


def weight_bytes(folder: Path) -> int:
    """Of the matrices that each token is multiplied by, in float32."""
    config = json.loads((folder / "config.json").read_text())
    width = config["n_embd"]
    layer = 4 * width + 2 * (config.get("n_inner") or 4 * width)
    return int(4 * width * (config["n_layer"] * layer + config["vocab_size"]))


def token_seconds(folder: Path) -> float:
    command = [PROGRAMS / "gpt2", folder, "--prompt", "The meaning of life is", "--count", "64"]
    report = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False).stderr
    if not (found := re.search(r"([\d.]+) ms a token", report)):
        sys.exit(f"the example gave no time: {report.strip()}")
    return float(found[1]) / 1e3


def bandwidth(count: int) -> float:
    return float(subprocess.check_output([PROGRAMS / "hagane_peak", str(count)]).split()[1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.decoding", description=__doc__)
    parser.add_argument("model", nargs="?", default="openai-community/gpt2", help="a folder, or a name on Hugging Face")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")
    is_local = Path(options.model).is_dir()
    folder = Path(options.model if is_local else snapshot_download(options.model, allow_patterns=FILES))
    count = weight_bytes(folder)
    rounds = [(token_seconds(folder), bandwidth(count)) for _ in range(options.rounds)]
    seconds, peak = map(statistics.median, zip(*rounds, strict=True))
    share = statistics.median(count / time / rate for time, rate in rounds)
    cells = [f"{count / 1e6:.0f}", f"{seconds * 1e3:.1f}", f"{count / seconds / 1e9:.1f}", f"{peak / 1e9:.1f}"]
    heading = ["Model", "MB of weights", "ms a token", "GB/s", "GB/s of plain reads", "Share"]
    print(table(heading, [[options.model, *cells, f"{share:.0%}"]]))


if __name__ == "__main__":
    main()
