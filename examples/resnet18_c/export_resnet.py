"""Downloads timm's ResNet-18, and writes it to a folder as a saved program beside the names of its classes."""

import argparse
from pathlib import Path

import timm
import torch

import hagane


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--onnx", action="store_true", help="also write PyTorch's own ONNX export")
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    image = torch.zeros(1, 3, 224, 224)
    hagane.export(model, (image,), folder / "resnet18.hagane", input_names=["image"], output_names=["logits"])
    if arguments.onnx:
        torch.onnx.export(model, (image,), folder / "resnet18.onnx", input_names=["image"], external_data=False)

    classes = timm.data.ImageNetInfo()
    (folder / "labels.txt").write_text("".join(f"{classes.index_to_description(i)}\n" for i in range(1000)))


if __name__ == "__main__":
    main()
