"""Holds the decoding of examples/gpt2 against the time that this machine takes just to read the model's weights.

Run it as `make bench-decoding`. The example, with float32 and with int8 weights, and the plain reads take turns, and a
figure is the median of the rounds.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from bench.programs import BIN
from bench.tables import table

FILES = ["config.json", "model.safetensors", "vocab.json", "merges.txt"]

# The bytes of a weight, and the example's flags.
WEIGHTS: dict[str, tuple[int, list[str]]] = {"float32": (4, []), "int8": (1, ["--int8"])}


def weight_count(folder: Path) -> int:
    """Of the matrices that each token is multiplied by."""
    config = json.loads((folder / "config.json").read_text())
    width = config["n_embd"]
    layer = 4 * width + 2 * (config.get("n_inner") or 4 * width)
    return int(width * (config["n_layer"] * layer + config["vocab_size"]))


def figure(pattern: str, *arguments: object) -> float:
    """What the example prints where the pattern has its group."""
    result = subprocess.run([BIN / "gpt2", *map(str, arguments)], capture_output=True, text=True, check=False)
    if not (found := re.search(pattern, result.stderr + result.stdout)):
        sys.exit(f"the example gave no figure: {result.stderr.strip()}")
    return float(found[1])


def token_seconds(folder: Path, flags: list[str]) -> float:
    return figure(r"([\d.]+) ms a token", folder, "--prompt", "The meaning of life is", "--count", 64, *flags) / 1e3


def bandwidth(count: int) -> float:
    return float(subprocess.check_output([BIN / "hagane_peak", str(count)]).split()[1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.decoding", description=__doc__)
    parser.add_argument("model", nargs="?", default="openai-community/gpt2", help="a folder, or a name on Hugging Face")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--text", default="/usr/share/common-licenses/GPL-3", help="a file for the perplexity")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")
    is_local = Path(options.model).is_dir()
    folder = Path(options.model if is_local else snapshot_download(options.model, allow_patterns=FILES))
    sizes = {name: size * weight_count(folder) for name, (size, _) in WEIGHTS.items()}
    rounds = [
        {name: (token_seconds(folder, flags), bandwidth(sizes[name])) for name, (_, flags) in WEIGHTS.items()}
        for _ in range(options.rounds)
    ]
    lines = []
    for name, (_, flags) in WEIGHTS.items():
        count, runs = sizes[name], [both[name] for both in rounds]
        seconds, peak = map(statistics.median, zip(*runs, strict=True))
        share = statistics.median(count / time / rate for time, rate in runs)
        perplexity = figure(r"perplexity ([\d.]+)", folder, "--perplexity", options.text, *flags)
        cells = [f"{count / 1e6:.0f}", f"{seconds * 1e3:.1f}", f"{count / seconds / 1e9:.1f}", f"{peak / 1e9:.1f}"]
        lines.append([name, *cells, f"{share:.0%}", f"{perplexity:.2f}"])
    titles = [options.model, "MB of weights", "ms a token", "GB/s", "GB/s of plain reads", "Share", "Perplexity"]
    print(table(titles, lines))


if __name__ == "__main__":
    main()
