"""What torch.compile calls with each graph that Dynamo captures."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import CompileContext, TracingContext
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

import hagane._lowerings  # noqa: F401  # fills the registry
from hagane import _core, _report
from hagane._devices import KINDS, GpuSettings
from hagane._host import as_boxed_function
from hagane._launch import Compiler, Launch
from hagane._nodes import op_name, source_line
from hagane._options import Options
from hagane._partition import partition
from hagane._registry import decomposition_table
from hagane._tangents import accepts_missing_tangents, with_missing_tangents
from hagane._translate import translate


def place_of(node: fx.Node) -> str:
    file, line = source_line(node)
    return f"{Path(file).name}:{line}" if file else ""


def traced_tensors(nodes: Iterable[fx.Node]) -> list[torch.Tensor]:
    return [x for node in nodes for x in tree_leaves(node.meta.get("example_value")) if isinstance(x, torch.Tensor)]


def require_known_devices(module: fx.GraphModule) -> None:
    for node in module.graph.nodes:
        for value in traced_tensors([node]):
            if value.device.type not in KINDS:
                what = "an input" if node.op == "placeholder" else f"the result of {op_name(node)} ({place_of(node)})"
                raise _core.Error(
                    f"hagane compiles for the CPU and CUDA only, but {what} is on the device '{value.device}': "
                    "move the model and its inputs to one of those, or choose another backend"
                )


def launches_in(module: fx.GraphModule) -> list[fx.Node]:
    return [node for node in module.graph.nodes if isinstance(node.target, Launch)]


def weights_of(module: fx.GraphModule) -> set[fx.Node]:
    """The inputs that are parameters or buffers, and that the graph does not write to."""
    facts = TracingContext.get().fw_metadata
    inputs = module.graph.find_nodes(op="placeholder")
    if len(inputs) != len(facts.input_info):  # tensor subclasses have been taken apart
        return set()
    return {inputs[i] for i in facts.static_input_indices if not facts.input_info[i].mutates_data}


class Compilation:
    """One captured graph on its way through AOTAutograd, which calls back with each graph that it traces."""

    def __init__(self, options: Options) -> None:
        self._options = options
        tuning = _core.Tuning(options.max_autotune, options.tuning_seconds, options.tuning_file, options.verify)
        self._name = str(CompileContext.current_compile_id() or "0")
        self._log = _core.open_dump(options.dump, f"graph-{self._name.replace('/', '-')}")
        self._compiler = Compiler(self._log, tuning, GpuSettings.of_pytorch(options.cuda_graphs))
        self._partition_seconds = 0.0
        self._accepts_missing_tangents = False
        self._metadata: Any = None  # AOTAutograd's, of the forward graph

    def run(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        function = aot_autograd(
            inference_compiler=partial(self._compile, "inference"),
            fw_compiler=partial(self._compile, "forward"),
            bw_compiler=partial(self._compile, "backward"),
            partition_fn=self._partition,
            decompositions=decomposition_table(),
            keep_inference_input_mutations=True,
        )(module, inputs)
        if not self._accepts_missing_tangents:
            return function
        has_subclasses = any(map(is_traceable_wrapper_subclass, traced_tensors(module.graph.nodes)))
        return function if has_subclasses else with_missing_tangents(function, self._metadata)

    def _partition(self, joint: fx.GraphModule, inputs: Any, **settings: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
        start = time.perf_counter()
        self._dump("aten-joint", joint)
        try:
            halves = partition(joint, settings["num_fwd_outputs"], self._options.memory_budget, self._log)
            self._accepts_missing_tangents = accepts_missing_tangents(halves[1])
        except _core.Error as reason:
            if self._options.memory_budget:
                raise _core.Error(f"hagane cannot keep graph {self._name} within its memory_budget: {reason}") from None
            # Each half then finds its own fallbacks, and reports them.
            halves = min_cut_rematerialization_partition(joint, inputs, **settings)
        self._partition_seconds = time.perf_counter() - start
        return halves

    def _compile(self, kind: str, module: fx.GraphModule, _inputs: Sequence[Any]) -> Callable[..., Any]:
        start = time.perf_counter()
        graph = _report.GraphReport(self._name, kind)
        if kind == "forward":
            self._metadata = TracingContext.get().fw_metadata
            # We never write over a saved tensor, so `retain_graph` need not be refused.
            self._metadata.bw_donated_idxs = []
            start -= self._partition_seconds
        if not launches_in(module):
            self._dump(f"aten-{kind}", module)
            module = translate(module, partial(self._fall_back, graph))
        weights = weights_of(module) if self._options.freezing and kind == "inference" else set()
        for node in launches_in(module):
            frozen = [position for position, source in enumerate(Launch.inputs_of(node)) if source in weights]
            for launcher in node.target.compile(self._compiler, frozen):
                graph.programs += 1
                graph.kernels += launcher.kernels
                graph.new_kernels += launcher.new_kernels
                graph.disk_kernels += launcher.disk_kernels
                graph.tuned_kernels += launcher.tuned_kernels
                graph.peak_bytes, graph.largest_buffers = max((graph.peak_bytes, graph.largest_buffers), launcher.peak)
        self._dump(f"host-{kind}", module)
        function = as_boxed_function(module)
        graph.seconds = time.perf_counter() - start
        _report.history.append(graph)
        return function

    def _fall_back(self, graph: _report.GraphReport, node: fx.Node, reason: str) -> None:
        fallback = _report.Fallback(str(node.target), reason, place_of(node))
        if not self._options.fallback:
            raise _core.Error(f"hagane cannot compile {fallback}, and the option 'fallback' is False")
        graph.fallbacks.append(fallback)

    def _dump(self, stage: str, module: fx.GraphModule) -> None:
        if self._log.enabled:
            self._log.record(stage, "txt", module.print_readable(print_output=False))


class Backend:
    __name__ = "hagane"

    def __call__(
        self,
        module: fx.GraphModule,
        inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Callable[..., Any]:
        settings = Options.parse(mode, options)
        require_known_devices(module)
        return Compilation(settings).run(module, inputs)

    def reset(self) -> None:
        """Called by `torch.compiler.reset()`."""
        _report.history.clear()


backend = Backend()
