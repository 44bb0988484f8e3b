"""Runs one node test, and says what came of it."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator
from tests.frontend.onnx_suite.runner import NAMES, Crash, HaganeError, Runner


class Status(Enum):
    PASSES = "Pass"
    REFUSED = "Refused by name"
    RANDOM = "Unseeded random numbers, of the right type and shape"
    AS_REFERENCE = "As ONNX's reference evaluator, which misses the expected value too"
    ROUNDING = "Outside the tolerance, but within two steps of `float16`"
    WRONG = "Wrong answer"
    FAILS = "Another error"
    CRASHES = "Crash"


@dataclass
class Verdict:
    status: Status
    detail: str = ""

    @property
    def is_failure(self) -> bool:
        return self.status in (Status.WRONG, Status.FAILS, Status.CRASHES)


def node_tests() -> list[TestCase]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # their NumPy code overflows on purpose
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def as_arrays(values: list[object]) -> list[np.ndarray]:
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]


def has_our_types(case: TestCase) -> bool:
    types = [port.type.tensor_type.elem_type for port in [*case.model.graph.input, *case.model.graph.output]]
    return all(type_ and onnx.helper.tensor_dtype_to_np_dtype(type_) in NAMES for type_ in types)


def difference(got: list[np.ndarray], want: list[np.ndarray], case: TestCase, values: bool = True) -> str | None:
    """With the tolerances of ONNX's own runner."""
    if (types := [(x.dtype, x.shape) for x in got]) != [(x.dtype, x.shape) for x in want]:
        return f"gives {types}"
    for index, (ours, theirs) in enumerate(zip(got, want, strict=True) if values else []):
        if theirs.dtype.kind in "biu":
            close = ours == theirs
        else:
            rtol = max(case.rtol, 2**-6) if theirs.dtype == ml_dtypes.bfloat16 else case.rtol
            close = np.isclose(ours.astype(np.float64), theirs.astype(np.float64), rtol, case.atol, equal_nan=True)
        if not close.all():
            return (
                f"output {index} has {ours[~close][:3]} for {theirs[~close][:3]}, in {(~close).sum()} of {close.size}"
            )
    return None


def is_random(case: TestCase) -> bool:
    return any(node.op_type.startswith("Random") for node in nodes_of(case.model.graph))


def judge_miss(case: TestCase, inputs: list[np.ndarray], got: list[np.ndarray], want: list[np.ndarray]) -> Status:
    """A test that spells an op out expects what the op gives, which its own graph may be unable to compute."""
    if difference(got, want, case, values=False):
        return Status.WRONG
    pairs = list(zip(got, want, strict=True))
    if all(y.dtype == np.float16 and (abs(x - y) <= 2 * abs(np.spacing(y))).all() for x, y in pairs):
        return Status.ROUNDING
    feeds = {port.name: x for port, x in zip(case.model.graph.input, inputs, strict=True)}
    evaluated = as_arrays(ReferenceEvaluator(case.model).run(None, feeds))
    return Status.WRONG if difference(got, evaluated, case) else Status.AS_REFERENCE


def check(case: TestCase, runner: Runner, task: str = "compiled") -> Verdict:
    calls = [as_arrays(inputs) for inputs, _ in case.data_sets] if has_our_types(case) else []
    try:
        answer = runner.run(case.model, *calls, task=task)
    except HaganeError as error:
        return Verdict(Status.REFUSED if "not supported" in str(error) else Status.FAILS, str(error))
    except Crash as crash:
        return Verdict(Status.CRASHES, str(crash))
    if not calls:
        return Verdict(Status.FAILS, "it has types that Hagane lacks, but loads")
    for inputs, got, (_, want) in zip(calls, answer.results, case.data_sets, strict=True):
        if detail := difference(got, as_arrays(want), case, values=not is_random(case)):
            return Verdict(judge_miss(case, inputs, got, as_arrays(want)), detail)
    return Verdict(Status.RANDOM if is_random(case) else Status.PASSES)


def onnx_runtime(model: onnx.ModelProto | Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model if isinstance(model, Path) else model.SerializeToString(), options)


def check_export(case: TestCase, runner: Runner, opset: int) -> Verdict:
    """Imports the test, exports it, and runs that in ONNX Runtime or, where that lacks a dtype, in ONNX's evaluator."""
    if not has_our_types(case):
        return Verdict(Status.REFUSED)
    inputs, want = map(as_arrays, case.data_sets[0])
    path = runner.folder / "exported.onnx"
    try:
        runner.run(case.model, inputs, task="export again", output=path, opset=opset)
    except HaganeError as error:
        is_refusal = "not supported" in str(error) or "graph break" in str(error)
        return Verdict(Status.REFUSED if is_refusal else Status.FAILS, str(error))
    except Crash as crash:
        return Verdict(Status.CRASHES, str(crash))
    model = onnx.load(path)
    kept = {port.name for port in model.graph.input}
    feeds = {port.name: x for port, x in zip(case.model.graph.input, inputs, strict=True) if port.name in kept}
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return Verdict(Status.FAILS, str(error).strip())
    try:
        got = onnx_runtime(model).run(None, feeds)
    except (RuntimeError, onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented):
        with np.errstate(all="ignore"):
            got = ReferenceEvaluator(model).run(None, feeds)
    detail = difference(as_arrays(got), want, replace(case, atol=max(case.atol, 1e-6)))
    return Verdict(Status.WRONG, detail) if detail else Verdict(Status.PASSES)
