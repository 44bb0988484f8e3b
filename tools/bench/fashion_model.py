"""The network of examples/fashion_mnist in PyTorch, and its data."""

import gzip
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn


def load_model(path: Path) -> nn.Module:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Dropout(0.1), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
    model = nn.Sequential(*stage(1, 16), *stage(16, 32), *head)
    model.load_state_dict(load_file(path))
    return model.eval()


def load_data(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    """The normalised images and their labels."""

    def read(name: str, header: int) -> Tensor:
        data = bytearray(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header)

    return (read("images-idx3", 16).view(-1, 1, 28, 28).float() - 73) / 90, read("labels-idx1", 8).long()
