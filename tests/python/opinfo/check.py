"""Runs the samples of an entry in eager PyTorch and through the backend, and compares what a caller can see."""

import contextlib
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from tests.python.device import ON_GPU, finish
from tests.python.opinfo.entries import ENTRIES, Plan, samples_of, with_gaps
from tests.python.opinfo.verdict import Status, Verdict, worst
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

import hagane

TOLERANCES = {torch.bfloat16: 2e-2, torch.float16: 2e-3, torch.float32: 2e-5, torch.float64: 1e-9}
TOLERANCES |= {torch.complex32: 2e-3, torch.complex64: 2e-5, torch.complex128: 1e-9}
UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
# PyTorch does not say which of equal elements these pick, and only in float32 and float64 are the samples distinct.
ANY_OF_TIES = {"topk", "kthvalue", "mode", "sort", "msort", "argsort"}

Seen = dict[str, Any]


def copy_of(tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
    """With the same strides and the same offset into a copy of the storage."""
    if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)
    storage = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage()).clone()
    if dtype is not None and tensor.is_floating_point():
        storage = storage.to(dtype)
    view = storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return view.detach().requires_grad_(tensor.requires_grad)


def observe(function: Callable[..., Any], sample: Any, dtype: torch.dtype | None = None) -> Seen:
    """The results, the inputs afterwards, and the gradients of a weighted sum of the results."""
    given = ((sample.input, *sample.args), sample.kwargs)
    arguments, keywords = tree_map_only(Tensor, lambda tensor: copy_of(tensor, dtype), given)
    inputs = [x for x in tree_leaves((arguments, keywords)) if isinstance(x, Tensor)]
    torch.manual_seed(0)
    results = function(*arguments, **keywords)
    seen = {f"result {i}": y for i, y in enumerate(tree_leaves(results))}
    seen |= {f"input {i} afterwards": x for i, x in enumerate(inputs)}

    leaves = [x for x in inputs if x.requires_grad]
    roots = tree_leaves(sample.output_process_fn_grad(results)) if leaves else []
    if roots := [y for y in roots if isinstance(y, Tensor) and y.requires_grad and y.layout == torch.strided]:
        weights = [(torch.arange(y.numel()) * 5 % 8 / 8 + 0.5).to(y).view(y.shape) for y in roots]
        gradients = torch.autograd.grad(roots, leaves, weights, allow_unused=True, materialize_grads=True)
        seen |= {f"gradient {i}": gradient for i, gradient in enumerate(gradients)}
    return finish(seen)


def is_as_accurate(got: Any, eager: Any, exact: Any) -> bool:
    """Whether `got` is at most four times as far from the float64 result as eager's is, in its worst element."""
    if not all(isinstance(x, Tensor) and x.is_floating_point() and x.shape == eager.shape for x in (got, eager, exact)):
        return False
    finite = eager.isfinite()
    if got.dtype != eager.dtype or not finite.any() or not torch.allclose(got[~finite], eager[~finite], equal_nan=True):
        return False
    ours, theirs = ((x.double() - exact)[finite].abs().max() for x in (got, eager))
    return bool(ours <= 4 * theirs + torch.finfo(got.dtype).eps * exact[finite].abs().max())


def random_states() -> list[bytes]:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if ON_GPU else [])]
    return [state.numpy().tobytes() for state in states]


class Reference:
    """What eager does with a sample."""

    def __init__(self, name: str, sample: Any) -> None:
        self._name, self.sample = name, sample
        self.seen = observe(ENTRIES[name].op, sample)
        drawn = random_states()
        torch.manual_seed(0)
        self.is_arbitrary = name in UNINITIALISED or drawn != random_states()
        self.has_gradients = "gradient 0" in self.seen

    def difference(self, seen: Seen) -> str:
        if seen.keys() != self.seen.keys():
            return f"it gives {list(seen)}"
        for label, expected in self.seen.items():
            got = seen[label]
            if isinstance(expected, Tensor) and self._is_unspecified(label):
                got, expected = ((x.dtype, x.shape) for x in (got, expected))
                if got != expected:
                    return f"{label} is {got}, not {expected}"
                continue
            tolerance = TOLERANCES.get(getattr(expected, "dtype", torch.float32), 0)
            try:
                torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
            except AssertionError as error:
                if not is_as_accurate(got, expected, self._exact(label)):
                    return f"{label}: {summary(error)}"
        return ""

    def _is_unspecified(self, label: str) -> bool:
        has_ties = self._name in ANY_OF_TIES and self.sample.input.dtype not in (torch.float32, torch.float64)
        is_position = label.startswith("gradient") or label == ("result 0" if self._name == "argsort" else "result 1")
        return self.is_arbitrary or (has_ties and is_position and not self.sample.kwargs.get("stable"))

    def _exact(self, label: str) -> Any:
        try:
            return observe(ENTRIES[self._name].op, self.sample, torch.float64).get(label)
        except RuntimeError:
            return None


def summary(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def attempt(name: str, reference: Reference, **settings: Any) -> tuple[bool, str]:
    """Whether the compiled op ran, and what was amiss."""
    op = ENTRIES[name].op
    torch.compiler.reset()
    compiled = torch.compile(lambda *arguments, **keywords: op(*arguments, **keywords), **settings)
    try:
        seen = observe(compiled, reference.sample)
    except Exception as error:
        return False, summary(error)
    return True, reference.difference(seen)


def check_sample(name: str, reference: Reference, dynamic: bool) -> Verdict:
    ran, fault = attempt(name, reference, backend="hagane", fullgraph=True, dynamic=dynamic)
    if not fault:
        if fallbacks := hagane.explain().fallbacks:
            return Verdict(Status.FALLS_BACK, f"{fallbacks[0].op}: {fallbacks[0].reason}")
        kernels = sum(graph.kernels for graph in hagane.explain().graphs)
        return Verdict(Status.UNCOMPARED if reference.is_arbitrary else Status.MATCHES, kernels=kernels)

    their_ran, their_fault = attempt(name, reference, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    if ran and their_ran and their_fault == fault:
        return Verdict(Status.DIFFERS_IN_PYTORCH, fault)
    if ran or their_ran:
        return Verdict(Status.WRONG, fault)
    # With graph breaks allowed, it must be right wherever it is under PyTorch's own backend.
    _, broken_fault = attempt(name, reference, backend="hagane", dynamic=dynamic)
    if broken_fault and not attempt(name, reference, backend="aot_eager", dynamic=dynamic)[1]:
        return Verdict(Status.WRONG, broken_fault)
    return Verdict(Status.UNTRACED, fault)


def with_other_strides(name: str, reference: Reference) -> Reference | None:
    """None where eager's own answer depends on the strides."""
    with contextlib.suppress(RuntimeError):
        rearranged = Reference(name, with_gaps(reference.sample))
        if not reference.difference(rearranged.seen):
            return rearranged
    return None


def check_entry(name: str, plan: Plan) -> Verdict:
    warnings.simplefilter("ignore")
    verdicts = []
    for turn, (label, sample) in enumerate(samples_of(name, plan)):
        try:
            reference = Reference(name, sample)
        except (AssertionError, RuntimeError):  # eager lacks it on this device
            continue
        if turn % 3 == 1 and (rearranged := with_other_strides(name, reference)):
            label, reference = f"{label}, with gaps", rearranged
        verdict = check_sample(name, reference, plan.dynamic)
        detail = f"{label}: {verdict.detail}" if verdict.is_failure else verdict.detail
        verdicts.append(replace(verdict, detail=detail, gradients=int(reference.has_gradients)))
    return worst(verdicts)
