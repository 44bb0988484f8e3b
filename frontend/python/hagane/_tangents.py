"""Spares autograd from filling a tensor with zeros for each result that gets no gradient, such as a model's logits."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, fx

from hagane._launch import Launch
from hagane._partition import is_tangent


def accepts_missing_tangents(backward: fx.GraphModule) -> bool:
    """Whether it has several tangents and only Programs read them. A Program takes None for zeros."""
    tangents = list(filter(is_tangent, backward.graph.nodes))
    readers = {reader for tangent in tangents for user in tangent.users for reader in user.users or [user]}
    return len(tangents) > 1 and all(isinstance(reader.target, Launch) for reader in readers)


def with_missing_tangents(function: Callable[..., Any], metadata: object) -> Callable[..., Any]:
    """`function` is AOTAutograd's, and `metadata` is what tells its node in the autograd graph from others."""

    def run(*inputs: Any) -> Any:
        results = function(*inputs)
        for result in results:
            node: Any = result.grad_fn if isinstance(result, Tensor) else None
            if getattr(getattr(node, "_forward_cls", None), "metadata", None) is metadata:
                node.set_materialize_grads(False)
                break
        return results

    return run
