"""The fashion_mnist example on made-up images. `make bench-quantization` runs it on the real ones."""

import gzip
import os
import re
import struct
import subprocess
from pathlib import Path

import pytest
import torch

from bench.fashion_model import load_data, load_model

PROGRAM = Path(os.environ["HAGANE_BIN"]) / "fashion_mnist"


def write_items(path, items):
    header = struct.pack(f">{1 + items.dim()}I", 0x800 + items.dim(), *items.shape)
    path.write_bytes(gzip.compress(header + items.to(torch.uint8).numpy().tobytes(), 1))


@pytest.fixture
def data(tmp_path):
    """Each class is a pattern under noise."""
    generator = torch.Generator().manual_seed(0)
    patterns = torch.rand(10, 7, 7, generator=generator).repeat_interleave(4, 1).repeat_interleave(4, 2)
    for part, count in [("train", 400), ("t10k", 200)]:
        labels = torch.randint(10, (count,), generator=generator)
        images = 80 * patterns[labels] + 175 * torch.rand(count, 28, 28, generator=generator)
        write_items(tmp_path / f"{part}-images-idx3-ubyte.gz", images)
        write_items(tmp_path / f"{part}-labels-idx1-ubyte.gz", labels)
    return tmp_path


def command(data, *arguments):
    return [PROGRAM, "--data", data, "--epochs", "16", "--qat-steps", "4", *arguments]


def accuracies(output):
    return {name: float(right) for name, right in re.findall(r"^(\S+): ([\d.]+)% right", output, re.MULTILINE)}


def test_a_killed_run_resumes_to_the_same_models_and_they_are_accurate(data):
    whole, resumed = data / "whole", data / "resumed"
    whole.mkdir()
    resumed.mkdir()
    found = accuracies(subprocess.check_output(command(data, "--save", whole), text=True))
    images, labels = load_data(data, "t10k")
    right = load_model(whole / "float32.safetensors")(images).argmax(1) == labels
    assert found["float32"] == pytest.approx(100 * right.float().mean().item(), abs=0.01)
    assert min(found["float32"], found["int8"], found["int8-qat"]) > 90
    assert (whole / "float32.safetensors").stat().st_size > 3.5 * (whole / "int8.safetensors").stat().st_size

    again = command(data, "--save", resumed, "--checkpoint", data / "run", "--checkpoint-steps", "5")
    with subprocess.Popen(again, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        next(line for line in process.stdout if line.startswith("step    6"))
        process.kill()
    assert subprocess.check_output(again, text=True).startswith("resumed after step")
    for path in whole.iterdir():
        assert (resumed / path.name).read_bytes() == path.read_bytes(), path.name


def test_it_learns_in_bfloat16(data):
    output = subprocess.check_output([PROGRAM, "--data", data, "--epochs=16", "--qat-steps=0", "--bfloat16"], text=True)
    assert accuracies(output)["bfloat16"] > 90


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "install dataset-fashion-mnist"),
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), "cut short"),
        (lambda path: path.write_bytes(b"abc"), "does not start as"),
        (lambda path: write_items(path, torch.zeros(3)), "one label for each image"),
        (lambda path: write_items(path, torch.full((200,), 10)), "has the label 10"),
    ],
)
def test_a_damaged_file_is_named(data, damage, message):
    damage(data / "t10k-labels-idx1-ubyte.gz")
    result = subprocess.run(command(data), capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert re.search(f"t10k-labels-idx1-ubyte.gz: .*{message}", result.stderr)
