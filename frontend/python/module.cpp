// hagane._core: graphs, the compiler and Programs. hagane/_core.pyi describes it.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "codegen/blueprint.h"
#include "codegen/cpu/jit.h"
#include "codegen/lower/schedule.h"
#include "frontend/python/conversions.h"
#include "frontend/python/launcher.h"
#include "frontend/python/saving.h"
#include "frontend/python/stamp.h"
#include "frontend/python/torch_threads.h"
#include "ir/onto_inputs.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "passes/checkpoints.h"
#include "passes/freeze.h"
#include "passes/memory/peak_report.h"
#include "passes/memory_budget.h"
#include "passes/optimize.h"
#include "passes/partition.h"
#include "runtime/cuda/failure.h"

namespace hagane::python {
namespace {

using ir::Graph;
using passes::Frozen;

/// Python holds a value of a graph as one integer.
using Handle = int64_t;

Handle to_handle(ir::Value value) { return Handle{value.node} << 32 | value.result; }
ir::Value to_value(Handle handle) { return {static_cast<ir::NodeId>(handle >> 32), static_cast<int32_t>(handle)}; }

nb::tuple describe(const Graph& graph, ir::Value value) {
  const ir::TensorType& type = graph.type(value);
  return nb::make_tuple(to_handle(value), to_string(type.dtype), from_shape(type.shape));
}

nb::list add_node(Graph& graph, std::string_view name, const std::vector<Handle>& handles, const nb::dict& attributes,
                  const ir::Origin& origin) {
  const std::optional<ir::Op> op = ir::parse_op(name);
  if (!op) ir::internal_error(fmt::format("there is no op '{}'", name));
  std::vector<ir::Value> operands(handles.size());
  std::ranges::transform(handles, operands.begin(), to_value);
  const ir::NodeId node = graph.add(*op, std::move(operands), to_attributes(attributes), origin).node;
  nb::list results;
  for (const ir::Value result : results_of(graph, node)) results.append(describe(graph, result));
  return results;
}

/// The same graph, whose input i is the old one's `order[i]`.
Graph reorder_inputs(const Graph& graph, const std::vector<int>& order) {
  Graph result;
  result.symbols = graph.symbols;
  std::vector<int> positions(order.size());
  for (const int input : order) {
    const auto& [name, value] = graph.inputs().at(input);
    positions[input] = static_cast<int>(result.inputs().size());
    result.add_input(name, graph.type(value), graph.producer(value).origin);
  }
  return onto_inputs(graph, std::move(result), positions);
}

/// `fleeting` lists the primals, counted among those, that may have changed by the time of the backward pass. A
/// `budget` of 0 is none.
passes::Partition partition(const Graph& joint, std::vector<int> primals, const std::vector<int>& tangents,
                            const std::vector<int>& fleeting, int primal_outputs, int64_t budget, bool on_gpu,
                            const passes::PassLog& log) {
  const nb::gil_scoped_release unlocked;
  const int primal_inputs = static_cast<int>(primals.size());
  primals.insert(primals.end(), tangents.begin(), tangents.end());
  Graph graph = reorder_inputs(joint, primals);
  log.record("joint", graph);
  const passes::Processor processor = on_gpu ? passes::Processor::Gpu : passes::Processor::Cpu;
  graph = passes::optimize(std::move(graph), log, processor);
  if (budget > 0) {
    log.run("fit-memory-budget", graph, [&](const Graph& old) {
      return passes::fit_memory_budget(old, {budget, {"hagane"}}, processor, {{primal_inputs, primal_outputs}});
    });
  }
  // The partitioner saves a copy of an input that is updated.
  const size_t updates = graph.updates.size();
  for (const int input : fleeting) graph.updates.push_back({input, graph.inputs().at(input).value});
  passes::Partition halves = passes::partition_by_min_cut(graph, primal_inputs, primal_outputs);
  halves.forward.updates.resize(updates);
  return halves;
}

Frozen freeze(const Graph& graph, const std::vector<int>& inputs, bool on_gpu, const passes::PassLog& log) {
  const nb::gil_scoped_release unlocked;
  log.record("unfrozen", graph);
  if (on_gpu) return passes::freeze_for_gpu(graph, inputs, log);
  return passes::freeze(graph, inputs, codegen::panel_widths(codegen::cpu::host_target()), log);
}

void check_signals() {
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

codegen::Compiled compile_unlocked(const Graph& graph, const std::optional<Gpu>& gpu, const passes::PassLog& log,
                                   const codegen::Tuning& tuning) {
  const nb::gil_scoped_release unlocked;
  follow_torch_thread_count();
  log.record("captured", graph);
  return gpu ? codegen::compile(graph, gpu->target(), gpu->index(), log, tuning) : codegen::compile(graph, log, tuning);
}

/// What a call allocates at the hints of its symbols, and the largest buffers among that.
std::pair<int64_t, std::vector<std::string>> peak_of(const Launcher& launcher) {
  const passes::Plan& plan = launcher.compiled().blueprint->plan;
  int64_t bytes = evaluate(plan.arena_bytes, plan.hints);
  for (const passes::LiveBuffer& buffer : plan.at_peak) {
    if (buffer.output >= 0) bytes += evaluate(buffer.bytes, plan.hints);
  }
  return {bytes, passes::largest_buffers(plan.at_peak, plan.hints)};
}

void synchronize(int device) {
  const nb::gil_scoped_release unlocked;
  runtime::cuda::synchronize(runtime::cuda::Device::at(device));
}

void raise_if_failed(int device) {
  const nb::gil_scoped_release unlocked;
  runtime::cuda::throw_if_failed(runtime::cuda::Device::at(device));
}

void bind_graph(nb::module_& module) {
  nb::class_<ir::Origin>(module, "Origin")
      .def("__init__", [](ir::Origin* self, std::string_view op, std::string_view file,
                          int line) { new (self) ir::Origin{ir::intern(op), ir::intern(file), line}; })
      .def("fail", ir::throw_error);

  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("__str__", [](const Graph& graph) { return to_string(graph); })
      .def_prop_ro("nodes", &Graph::size)
      .def("add", add_node)
      .def("add_symbol",
           [](Graph& graph, int64_t hint) {
             const int id = static_cast<int>(graph.symbols.size());
             graph.symbols.push_back({fmt::format("s{}", id), hint});
             return ir::Expr::symbol(id);
           })
      .def("add_input",
           [](Graph& graph, std::string name, nb::handle dtype, nb::handle shape) {
             return describe(graph, graph.add_input(std::move(name), {to_dtype(dtype), to_shape(shape)}));
           })
      .def("add_output",
           [](Graph& graph, Handle value) {
             graph.outputs.push_back({fmt::format("result{}", graph.outputs.size()), to_value(value)});
           })
      .def("add_update",
           [](Graph& graph, int input, Handle value) { graph.updates.push_back({input, to_value(value)}); })
      .def("output", [](const Graph& graph, int index) { return describe(graph, graph.outputs.at(index).value); });
}

void bind_compiler(nb::module_& module) {
  nb::class_<passes::PassLog>(module, "PassLog")
      .def("record", [](const passes::PassLog& log, std::string_view stage, std::string_view extension,
                        std::string_view text) { log.record(stage, extension, text); })
      .def_prop_ro("enabled", &passes::PassLog::enabled);
  module.def("open_dump", codegen::open_dump);

  nb::class_<passes::Partition>(module, "Partition")
      .def_ro("forward", &passes::Partition::forward)
      .def_ro("backward", &passes::Partition::backward)
      .def_ro("saved_inputs", &passes::Partition::saved_inputs)
      .def_ro("saved_values", &passes::Partition::saved_values);
  module.def("partition", partition);
  module.def("recompute_checkpoints", [](const Graph& joint, int primal_outputs, const std::vector<int>& checkpoints) {
    return passes::recompute_checkpoints(joint, primal_outputs, checkpoints);
  });
  module.def("byte_size", passes::byte_size);

  nb::class_<Frozen>(module, "Frozen")
      .def_ro("once", &Frozen::once)
      .def_ro("each_call", &Frozen::each_call)
      .def_ro("kept_inputs", &Frozen::kept_inputs)
      .def_prop_ro("folded_values", [](const Frozen& self) { return self.once.outputs.size(); });
  module.def("freeze", freeze);
  nb::class_<Stamp>(module, "Stamp")
      .def(nb::init<const nb::list&, const std::vector<size_t>&>())
      .def("matches", &Stamp::matches);

  nb::class_<codegen::Tuning>(module, "Tuning")
      .def("__init__", [](codegen::Tuning* self, bool search, double seconds, const std::string& file, bool verify) {
        codegen::check_tuning({search, seconds}, {"hagane"});
        new (self) codegen::Tuning{
            .search = search, .seconds = seconds, .file = file, .check_interrupt = check_signals, .verify = verify};
      });

  nb::class_<Gpu>(module, "Gpu").def(nb::init<int, const nb::object&, const nb::object&>());
  module.def("synchronize", synchronize);
  module.def("raise_if_failed", raise_if_failed);

  nb::class_<Launcher>(module, "Launcher")
      .def(
          "__init__",
          [](Launcher* self, const Graph& graph, const nb::list& inputs, const nb::list& outputs,
             const nb::object& tensors, const passes::PassLog& log, const codegen::Tuning& tuning,
             const std::optional<Gpu>& gpu) {
            new (self) Launcher(graph, compile_unlocked(graph, gpu, log, tuning), inputs, outputs, tensors, gpu);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("run", &Launcher::run, nb::arg(), nb::arg(), nb::arg() = 0)
      .def_prop_ro("peak", peak_of)
      .def_prop_ro("kernels", [](const Launcher& self) { return self.compiled().kernels; })
      .def_prop_ro("new_kernels", [](const Launcher& self) { return self.compiled().new_kernels; })
      .def_prop_ro("disk_kernels", [](const Launcher& self) { return self.compiled().disk_kernels; })
      .def_prop_ro("tuned_kernels", [](const Launcher& self) { return self.compiled().tuned_kernels; });
}

}  // namespace

NB_MODULE(_core, module) {
  // Dynamo's caches hold compiled code until the process ends.
  nb::set_leak_warnings(false);
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<runtime::IndexFailure> index_failure(module, "IndexFailure", error);
  module.attr("__version__") = HAGANE_VERSION;
  bind_sizes(module);
  bind_graph(module);
  bind_compiler(module);
  bind_saving(module);
  borrow_torch_threads();
}

}  // namespace hagane::python
