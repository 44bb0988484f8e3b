"""What kind of thing a node of an ATen graph is."""

import operator
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

aten = torch.ops.aten
prims = torch.ops.prims

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
SIZE_QUERIES = {aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default, aten.sym_storage_offset.default}
# They state what tracing has already made sure of.
STATEMENTS = {
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
}
# They hand a value to Python, and compute nothing.
READS = {
    aten._local_scalar_dense.default,
    aten._assert_scalar.default,
    aten._assert_async.default,
    aten._assert_async.msg,
}

FRAME = re.compile(r'File "(.*)", line (\d+)')
TORCH_FOLDER = f"{Path(torch.__file__).parent}/"


def example(node: Node) -> Any:
    """The fake tensor, symbolic number or tuple of them that tracing computed for the node."""
    if node.op == "get_attr" and "val" not in node.meta:
        return operator.attrgetter(str(node.target))(node.graph.owning_module)
    return node.meta.get("val")


def is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


def is_arithmetic(node: Node) -> bool:
    """Whether it makes a Python number from others, or from sizes."""
    if node.op != "call_function" or not is_number(node):
        return False
    return node.target in SIZE_QUERIES or all(map(is_number, node.all_input_nodes))


def is_view(node: Node) -> bool:
    """Whether its results share the memory of its first argument."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False) or node.target is aten.copy_.default


def op_name(node: Node) -> str:
    """The op that the user called, before any decomposition."""
    target = node.meta.get("original_aten", node.target)
    return getattr(getattr(target, "overloadpacket", target), "__name__", str(target))


def source_line(node: Node) -> tuple[str, int]:
    """The innermost place outside PyTorch that the node was traced from."""
    return _innermost_frame(node.meta.get("stack_trace") or "")


@lru_cache(maxsize=1024)
def _innermost_frame(stack_trace: str) -> tuple[str, int]:
    frames = [(file, int(line)) for file, line in FRAME.findall(stack_trace)]
    outside = [frame for frame in frames if not frame[0].startswith(TORCH_FOLDER)]
    return (outside or frames or [("", 0)])[-1]
