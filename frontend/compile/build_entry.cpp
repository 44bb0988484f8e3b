// From a finished trace to graphs and programs.

#include <hagane/cuda.h>

#include <set>

#include "frontend/compile/recipes.h"
#include "frontend/core/linearize.h"
#include "passes/optimize.h"
#include "passes/partition.h"

namespace hagane::detail {
namespace {

using ir::Expr;

void finish_guards(Trace& trace) {
  Guards& guards = trace.guards;
  guards.sizes = trace.symbols.guards();
  std::vector<bool> is_fixed(guards.slots.size());
  for (int i = 0; i < std::ssize(guards.inputs); ++i) {
    const InputGuard& guard = guards.inputs[i];
    const Trace::Input& input = trace.inputs[i];
    if (guard.captured != nullptr && !trace.watched.contains(guard.captured)) guards.owned.push_back(input.real);
    if (guard.same_as >= 0) continue;
    if (guard.captured != nullptr) is_fixed[guard.slot] = true;
    guards.slots[guard.slot].is_exclusive |= input.is_grad_known || trace.is_history_changed(i);
  }
  for (int i = 0; i < std::ssize(guards.slots); ++i) {
    Slot& slot = guards.slots[i];
    slot.is_updated = trace.slots[i].stand_in->value != trace.slots[i].placeholder;
    slot.is_exclusive |= slot.is_updated;
    slot.is_saved = trace.slots[i].stand_in->version && trace.slots[i].stand_in->version->is_needed;
    if (is_fixed[i]) guards.fixed_slots.emplace_back(trace.slots[i].real.get(), i);
    if (!is_fixed[i]) guards.varying_slots.push_back(i);
  }
  std::ranges::sort(guards.fixed_slots);
  if (guards.slots.size() == 1 || std::ranges::none_of(guards.slots, &Slot::is_exclusive)) guards.varying_slots.clear();
}

/// Makes sure that a value is an operand, which is how leaves are found.
Value through_a_node(const Value& value) {
  return make_node(ir::Op::Reshape, {value}, {ir::attr::kShape(value.type().shape)});
}

std::vector<Node*> nodes_for(std::initializer_list<const std::vector<Value>*> lists) {
  std::vector<Node*> roots;
  for (const std::vector<Value>* values : lists) {
    for (const Value& value : *values) roots.push_back(value.node.get());
  }
  return creation_order(roots);
}

/// Gives the graph only the symbols that its nodes use: most offsets, for one, cancel out.
std::vector<int> keep_used_symbols(const Trace& trace, std::span<Node* const> nodes, GraphWriter& writer) {
  std::set<int> used;
  const auto note = [&](const Expr& size) {
    ir::for_each_leaf(size, [&](const ir::Atom& leaf) { used.insert(leaf.id); });
    return size;
  };
  for (const Node* node : nodes) {
    node->attributes.with_sizes(note);
    for (const ir::TensorType& type : node->types) std::ranges::for_each(type.shape, note);
  }
  std::vector<int> kept(used.begin(), used.end());
  for (const int id : kept)
    writer.graph.symbols.push_back({fmt::format("s{}", id), std::max<int64_t>(trace.typical_sizes[id], 1)});
  writer.rename = [kept](const Expr& size) {
    return ir::substitute(size, [&](const ir::Atom& leaf) {
      return Expr::symbol(static_cast<int>(std::ranges::lower_bound(kept, leaf.id) - kept.begin()));
    });
  };
  return kept;
}

void add_inputs(const Trace& trace, std::span<Node* const> nodes, Entry& entry, GraphWriter& writer) {
  for (size_t i = 0; i < trace.slots.size(); ++i) {
    const InputGuard::Source source = trace.guards.inputs[trace.guards.slots[i].first_input].source;
    const char* kind = source == InputGuard::Source::Argument ? "argument"
                       : source == InputGuard::Source::Grad   ? "grad"
                                                              : "captured";
    writer.add_input(trace.slots[i].placeholder, fmt::format("{}{}", kind, i));
  }
  entry.constants = writer.add_leaves(nodes, "literal");
  for (Value& constant : entry.constants) {
    const Memory& memory = *constant.memory();
    if (memory.device() == trace.device) continue;
    constant = make_leaf(constant.type(), copy_of(memory.device(), memory.data(), concrete_bytes(constant.type()),
                                                  trace.device, current_origin()));
  }
  for (const auto& [source, placeholder] : trace.scalars) {
    const char* kind = source.kind == ScalarSource::Kind::Argument ? "scalar"
                       : source.kind == ScalarSource::Kind::Seed   ? "seed"
                                                                   : "stream";
    writer.add_input(placeholder, fmt::format("{}{}", kind, entry.scalars.size()));
    entry.scalars.push_back(source);
  }
}

void add_outputs(const std::vector<Value>& values, std::string_view prefix, GraphWriter& writer) {
  for (size_t i = 0; i < values.size(); ++i)
    writer.graph.outputs.push_back({fmt::format("{}{}", prefix, i), writer[values[i]]});
}

TracedTape keep_tape(const Trace& trace, const Entry& entry, const BackwardPass& backward) {
  std::vector<Edge> sinks;
  for (const int input : backward.inputs) sinks.push_back(trace.inputs[input].sink);
  std::vector<Value> placeholders;
  for (const Trace::TracedSlot& slot : trace.slots) placeholders.push_back(slot.placeholder);
  placeholders.resize(placeholders.size() + entry.constants.size());
  for (const auto& [source, placeholder] : trace.scalars) placeholders.push_back(placeholder);
  return {backward.edges, std::move(sinks), placeholders};
}

/// That of the joint graph.
Site site_of(const Trace& trace, const Entry& entry, const BackwardPass& backward) {
  Site site = {.device = trace.device, .tf32 = trace.device.is_cuda() && cuda::allow_tf32()};
  for (const Trace::TracedSlot& slot : trace.slots) site.inputs.push_back(slot.stand_in->device);
  site.inputs.insert(site.inputs.end(), entry.constants.size(), trace.device);
  site.inputs.insert(site.inputs.end(), entry.scalars.size(), Device());
  site.inputs.insert(site.inputs.end(), backward.tangents.size(), trace.device);
  for (const Recipes::NewStorage& storage : entry.recipes.storages) site.outputs.push_back(storage.device);
  for (const int input : backward.inputs) site.outputs.push_back(trace.guards.inputs[input].device);
  return site;
}

/// What the forward half saves, and the tangents, are on the programs' device.
std::pair<Site, Site> sites_of_halves(const Site& joint, const passes::Partition& halves, int outputs) {
  Site forward = joint;
  forward.inputs.resize(halves.forward.inputs().size());
  forward.outputs.resize(outputs);
  forward.outputs.resize(halves.forward.outputs.size(), joint.device);

  Site backward = joint;
  backward.inputs.clear();
  for (const int input : halves.saved_inputs) backward.inputs.push_back(joint.inputs[input]);
  backward.inputs.resize(halves.backward.inputs().size(), joint.device);
  backward.outputs.erase(backward.outputs.begin(), backward.outputs.begin() + outputs);
  return {std::move(forward), std::move(backward)};
}

std::vector<ir::TensorType> types_of(const ir::Graph& graph, std::span<const ir::Port> ports) {
  std::vector<ir::TensorType> types;
  for (const ir::Port& port : ports) types.push_back(graph.type(port.value));
  return types;
}

}  // namespace

CapturedGraph build_entry(Trace& trace, const Items& results, Entry& entry, const passes::PassLog& log) {
  Outcome outcome = describe_outcome(trace, results);
  finish_guards(trace);
  BackwardPass& backward = trace.backward;

  std::vector<Value> placeholders = backward.tangents;
  std::vector<Value> finals;
  for (const Trace::TracedSlot& slot : trace.slots) {
    placeholders.push_back(slot.placeholder);
    finals.push_back(slot.stand_in->value);
  }
  for (std::vector<Value>* values : {&outcome.outputs, &finals, &backward.gradients}) {
    std::ranges::transform(*values, values->begin(), through_a_node);
  }
  const std::vector<Node*> nodes = nodes_for({&placeholders, &outcome.outputs, &finals, &backward.gradients});

  GraphWriter writer;
  entry.program_symbols = keep_used_symbols(trace, nodes, writer);
  add_inputs(trace, nodes, entry, writer);
  writer.append(nodes_for({&outcome.outputs, &finals}));
  add_outputs(outcome.outputs, "result", writer);
  for (int slot = 0; slot < std::ssize(finals); ++slot) {
    if (trace.guards.slots[slot].is_updated) writer.graph.updates.push_back({slot, writer[finals[slot]]});
  }
  log.record("captured", writer.graph);
  entry.nodes = writer.graph.size();

  std::optional<TracedTape> tape;
  if (!backward.tangents.empty()) {
    tape = keep_tape(trace, entry, backward);
    for (size_t i = 0; i < backward.tangents.size(); ++i)
      writer.add_input(backward.tangents[i], fmt::format("tangent{}", i));
    writer.append(nodes);
    add_outputs(backward.gradients, "gradient", writer);
    log.record("joint", writer.graph);
  }

  entry.recipes = std::move(outcome.recipes);
  Site site = site_of(trace, entry, backward);  // it adds a guard
  entry.guards = trace.guards;
  entry.random_draws = trace.random_draws;
  entry.hints = trace.symbols.hints();
  entry.captured = std::make_shared<const ir::Graph>(writer.graph);
  entry.anomalies = std::make_unique<AnomalyCheck>(entry.captured, entry.recipes.storages.size(), site);
  return {std::move(writer.graph),    std::move(site), static_cast<int>(backward.tangents.size()),
          std::move(backward.inputs), std::move(tape), std::move(backward.refusals)};
}

void compile_entry(Entry& entry, CapturedGraph captured, const passes::PassLog& log, const codegen::Tuning& tuning) {
  const auto processor = captured.site.device.is_cuda() ? passes::Processor::Gpu : passes::Processor::Cpu;
  const auto fit_budget = [&](ir::Graph& graph, std::optional<passes::PrimalPorts> primal) {
    if (!captured.budget) return;
    log.run("fit-memory-budget", graph,
            [&](const ir::Graph& old) { return passes::fit_memory_budget(old, *captured.budget, processor, primal); });
  };
  if (captured.tangents == 0) {
    fit_budget(captured.graph, std::nullopt);
    entry.forward = Executable(std::move(captured.graph), captured.site, log, tuning);
    return;
  }
  ir::Graph joint = passes::optimize(std::move(captured.graph), log, processor);
  const int outputs = static_cast<int>(entry.recipes.storages.size());
  const int inputs = static_cast<int>(joint.inputs().size()) - captured.tangents;
  fit_budget(joint, passes::PrimalPorts{inputs, outputs});
  passes::Partition halves = passes::partition_by_min_cut(joint, inputs, outputs);
  log.record("forward", halves.forward);
  log.record("backward", halves.backward);

  const auto [forward_site, backward_site] = sites_of_halves(captured.site, halves, outputs);
  entry.backward =
      std::make_shared<Backward>(std::move(halves.backward), backward_site, std::move(*captured.tape), log, tuning);
  entry.backward->refusals = std::move(captured.refusals);
  entry.backward->saved_inputs = std::move(halves.saved_inputs);
  entry.backward->saved_types = types_of(halves.forward, std::span(halves.forward.outputs).subspan(outputs));
  entry.backward->tangent_types = types_of(joint, std::span(joint.inputs()).subspan(inputs));
  entry.backward->gradient_inputs = std::move(captured.gradient_inputs);
  entry.backward->gradient_types = types_of(joint, std::span(joint.outputs).subspan(outputs));
  entry.forward = Executable(std::move(halves.forward), forward_site, log, tuning);
}

}  // namespace hagane::detail
