"""The ONNX files that `make bench-onnx` runs. Each maker writes one, and gives its inputs."""

import shutil
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from bench.workloads import WORKLOADS

Inputs = dict[str, NDArray[np.generic]]
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def published_minilm(path: Path) -> Inputs:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    tokens = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    mask = (np.arange(128) < 120).astype(np.int64)[None]
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}


def light_model(source: Path, path: Path) -> Inputs:
    """Its weights are ConstantOfShape nodes, which become random. Its logits become an output, if they are none."""
    random = np.random.default_rng(0)
    model = onnx.load(source)
    graph = model.graph
    known = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    readers = defaultdict(list)
    for node in graph.node:
        for position, name in enumerate(node.input):
            readers[name].append((node, position))

    def weight(name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        node, position = readers[name][0]
        while node.op_type in ("Unsqueeze", "Reshape"):
            node, position = readers[node.output[0]][0]
        if (node.op_type, position) in [("Conv", 1), ("Gemm", 1)]:
            inputs = np.prod([size for size in shape if size > 1][1:])
            return random.standard_normal(shape, np.float32) * np.float32((2 / inputs) ** 0.5)
        is_scale = node.op_type == "Mul" or (node.op_type == "BatchNormalization" and position in (1, 4))
        return (random.uniform(0.5, 1, shape) if is_scale else random.normal(0, 0.1, shape)).astype(np.float32)

    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        known[node.output[0]] = weight(node.output[0], tuple(known.pop(node.input[0])))
        graph.node.remove(node)
    (image,) = [port for port in graph.input if port.name in readers and port.name not in known and is_image(port)]
    results = [graph.output[0].name, *(graph.node[-1].input if graph.node[-1].op_type == "Softmax" else [])]
    outputs = [onnx.helper.make_tensor_value_info(f"output{i}", 1, None) for i in range(len(results))]
    copies = [onnx.helper.make_node("Identity", [name], [f"output{i}"]) for i, name in enumerate(results)]
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in known.items() if name in readers]
    graph = onnx.helper.make_graph([*graph.node, *copies], graph.name, [image], outputs, weights)
    onnx.save(onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=4), path)
    return {
        image.name: random.standard_normal([size.dim_value for size in image.type.tensor_type.shape.dim], np.float32)
    }


def is_image(port: onnx.ValueInfoProto) -> bool:
    return len(port.type.tensor_type.shape.dim) == 4


def exported_workload(name: str, path: Path) -> Inputs:
    torch.manual_seed(0)
    work = WORKLOADS[name][1]()
    assert isinstance(work.model, torch.nn.Module)
    (x,) = work.draw_inputs()
    names = {"input_names": ["input"], "output_names": ["output"]}
    torch.onnx.export(work.model.eval(), (x,), path, **names, verbose=False)
    return {"input": x.numpy()}


MAKERS: dict[str, Callable[[Path], Inputs]] = {
    "published_minilm": published_minilm,
    **{source.stem: partial(light_model, source) for source in sorted(LIGHT.glob("*.onnx"))},
    **{
        f"torch_{name}": partial(exported_workload, name)
        for name, (group, _) in WORKLOADS.items()
        if group == "inference"
    },
}
