// From a function to a static program. It is traced as `compile` would, but on inputs that have no real tensors behind
// them, so that nothing of the examples but their types ends up in the graph.

#include <hagane/export.h>

#include <set>
#include <unordered_set>

#include "frontend/compile/trace.h"
#include "frontend/core/flush.h"
#include "frontend/core/linearize.h"
#include "frontend/core/random.h"
#include "frontend/export/static_program.h"
#include "ir/hash.h"
#include "ir/text/scanner.h"

namespace hagane::detail {
namespace {

using ir::Expr;
using Relation = ir::Constraint::Relation;

constexpr std::string_view kOp = "export_program";

std::vector<std::string> port_names(std::vector<std::string> names, size_t count, std::string_view kind) {
  if (names.empty()) {
    for (size_t i = 0; i < count; ++i) names.push_back(fmt::format("{}{}", kind, count > 1 ? std::to_string(i) : ""));
  }
  if (names.size() != count) fail("there are {} {} names for {} {}s", names.size(), kind, count, kind);
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (name.empty()) fail("an {} has an empty name", kind);
    if (!seen.insert(name).second) fail("two {}s are named {}", kind, ir::text::quote(name));
  }
  return names;
}

/// One that the text form can print.
std::string symbol_name(std::string name) {
  std::ranges::replace_if(name, [](char c) { return !ir::text::is_plain_name(std::string{'s', c}); }, '_');
  return ir::text::is_plain_name(name) ? name : "size_" + name;
}

Relation relation_of(const SizeGuard& guard) {
  if (guard.relation == SizeGuard::Relation::Equal) return Relation::Equal;
  return guard.relation == SizeGuard::Relation::NotEqual ? Relation::NotEqual : Relation::LessOrEqual;
}

/// A value that is an operand, which is how leaves are found.
Value through_a_node(const Value& value) {
  return make_node(ir::Op::Reshape, {value}, {ir::attr::kShape(value.type().shape)});
}

struct Example {
  Value value;
  Device device;
};

class Capture {
 public:
  /// All of it but `run` needs an OpScope.
  Capture(std::vector<Example> examples, const ExportOptions& options)
      : examples_(std::move(examples)),
        options_(options),
        input_names_(port_names(options.input_names, examples_.size(), "input")) {}

  void declare(const std::vector<ExportDim>& dynamic_dims) {
    std::vector<ir::TensorType> types;
    for (const Example& example : examples_) types.push_back(example.value.type());
    for (ExportDim dim : dynamic_dims) {
      if (dim.argument < 0 || dim.argument >= std::ssize(types))
        fail("dynamic_dims names argument {}, which the function does not have", dim.argument);
      ir::TensorType& type = types[dim.argument];
      if (dim.dim < -type.rank() || dim.dim >= type.rank()) {
        fail("dimension {} of argument {} is declared dynamic, but its shape is {}", dim.dim, dim.argument,
             describe(type.shape));
      }
      dim.dim = wrap_dim(dim.dim, type.rank());
      if (dim.name.empty()) dim.name = fmt::format("{}_{}", input_names_[dim.argument], dim.dim);
      Expr& size = type.shape[dim.dim];
      if (!size.is_constant()) fail("dimension {} of argument {} is declared twice", dim.dim, dim.argument);
      size = symbol_for(dim, size.constant());
    }
    for (const ir::TensorType& type : types) placeholders_.push_back(make_placeholder(type));
  }

  void run(const FlatFunction& function, Location where) {
    try {
      call(function, where);
      const OpScope scope(kOp, where);
      trace_->break_unless_replayable({});
    } catch (...) {
      // As under `compile`, what the function has done until then has happened, and what it has kept stays usable.
      const OpScope scope(kOp, where);
      if (!trace_->is_running()) throw;
      trace_->symbols.specialize_all();
      for (size_t i = 0; i < examples_.size(); ++i) replace_placeholder(placeholders_[i], examples_[i].value);
      trace_->make_real();
      throw;
    }
  }

  StaticProgram finish() && {
    refuse_gradients();
    keep_symbols();
    for (size_t i = 0; i < placeholders_.size(); ++i) {
      note_update(placeholders_[i], arguments_[i]->value, static_cast<int>(i));
      writer_.add_input(placeholders_[i], input_names_[i]);
    }
    add_random_state();
    add_captured();
    const std::vector<Node*> nodes = needed_nodes();
    for (const Value& constant : writer_.add_leaves(nodes, "constant"))
      add_weight(constant.type(), constant.memory()->device(), constant.memory()->data());
    writer_.append(nodes);

    const std::vector<std::string> names = port_names(options_.output_names, results_.size(), "output");
    for (size_t i = 0; i < results_.size(); ++i) writer_.graph.outputs.push_back({names[i], writer_[results_[i]]});
    for (const auto& [input, value] : updates_) writer_.graph.updates.push_back({input, writer_[value]});
    program_.graph = std::move(writer_.graph);

    trace_.reset();  // the captured tensors may still have to be computed
    for (const auto& [weight, storage] : captured_) {
      const std::span bytes = program_.weight(program_.arguments() + static_cast<int>(weight));
      copy_bytes({}, bytes.data(), storage->device, settle(*storage), std::ssize(bytes));
    }
    return std::move(program_);
  }

 private:
  Expr symbol_for(const ExportDim& dim, int64_t size) {
    if (size < dim.min || size > dim.max)
      fail("`{}` is {} in the example, which is not from {} to {}", dim.name, size, dim.min, dim.max);
    const auto found = std::ranges::find(dims_, dim.name, &ExportDim::name);
    const Expr symbol = Expr::symbol(static_cast<int>(found - dims_.begin()));
    if (found == dims_.end()) {
      dims_.push_back(dim);
      trace_->symbols.add(size);
    }
    if (size_hint(symbol) != size) fail("`{}` is both {} and {} in the examples", dim.name, size_hint(symbol), size);
    constraints_.push_back({dim.min, Relation::LessOrEqual, symbol});
    if (dim.max < INT64_MAX) constraints_.push_back({symbol, Relation::LessOrEqual, dim.max});
    return symbol;
  }

  /// No tensor of the trace is left afterwards, unless the function has kept it.
  void call(const FlatFunction& function, Location where) {
    std::vector<Tensor> inputs;
    for (size_t i = 0; i < examples_.size(); ++i) {
      const OpScope scope(kOp, where);
      const Value& placeholder = placeholders_[i];
      inputs.push_back(make_tensor({placeholder}, identity_order(placeholder.type().rank()), examples_[i].device));
      arguments_.push_back(Access::impl(inputs.back())->storage);
    }
    const std::vector<Tensor> results = function(inputs);
    const OpScope scope(kOp, where);
    for (const Tensor& result : results) {
      if (!result.defined()) fail("result {} is undefined", results_.size());
      if (impl_of(result).handler) fail("result {} is wrapped", results_.size());
      results_.push_back(through_a_node(read(impl_of(result)).value));
    }
  }

  void refuse_gradients() const {
    for (const Trace::Input& input : trace_->inputs) {
      if (input.is_grad_known) fail("the function reads or sets the grad of a captured tensor");
    }
  }

  [[noreturn]] void refuse_fixed(int id) const {
    std::string cause;
    for (const SizeGuard& guard : trace_->symbols.guards()) {
      const bool fixes =
          guard.relation == SizeGuard::Relation::Equal && (guard.left - guard.right).monomials().size() == 1;
      bool is_about_it = false;
      ir::for_each_leaf(guard.left - guard.right, [&](const ir::Atom& leaf) { is_about_it |= leaf.id == id; });
      if (fixes && is_about_it && !guard.origin.file.empty())
        cause = fmt::format(", for {} at {}", guard.origin.op, ir::place(guard.origin));
    }
    const int64_t size = trace_->symbols.hints()[id];
    fail("`{}` is declared dynamic, but the function fixes it at {}{}{}", dims_[id].name, size, cause,
         size <= 1 ? "; try an example in which it is 2 or more" : "");
  }

  /// Those that the trace has not merged into others.
  void keep_symbols() {
    std::vector<std::optional<Expr>> kept(trace_->symbols.hints().size());
    std::vector<ir::Symbol>& symbols = writer_.graph.symbols;
    for (int id = 0; id < std::ssize(dims_); ++id) {
      const Expr size = simplified_size(Expr::symbol(id));
      if (size.is_constant() && !dims_[id].may_be_fixed) refuse_fixed(id);
      if (size != Expr::symbol(id)) continue;
      kept[id] = Expr::symbol(static_cast<int>(symbols.size()));
      symbols.push_back({symbol_name(dims_[id].name), size_hint(size)});
    }
    if (kept.size() > dims_.size()) fail("the function has a size that does not follow from those of its inputs");
    writer_.rename = [kept](const Expr& size) {
      return ir::substitute(simplified_size(size), [&](const ir::Atom& leaf) { return kept[leaf.id]; });
    };
    for (const SizeGuard& guard : trace_->symbols.guards())
      constraints_.push_back({guard.left, relation_of(guard), guard.right});
    for (const auto& [left, relation, right] : constraints_)
      add_constraint(program_.constraints, {writer_.rename(left), relation, writer_.rename(right)});
  }

  int next_input() const { return static_cast<int>(writer_.graph.inputs().size()); }

  void note_update(const Value& before, const Value& after, int input) {
    if (after != before) updates_.emplace_back(input, through_a_node(after));
  }

  void add_weight(const ir::TensorType& type, Device device, const void* data) {
    program_.weights.push_back(allocate_weight(concrete_bytes(type)));
    if (data != nullptr) copy_bytes({}, program_.weights.back().get(), device, data, concrete_bytes(type));
  }

  /// The program counts its draws itself, from a seed that it takes from this process.
  void add_random_state() {
    if (trace_->random_draws == 0) return;
    const ir::TensorType type = {DType::Int64, {}};
    const Value seed = make_placeholder(type);
    const Value stream = make_placeholder(type);
    const auto after = [&](int64_t draws) {
      return make_node(ir::Op::Add, {stream, make_constant(ir::Literal(DType::Int64, draws))});
    };
    for (const auto& [source, placeholder] : trace_->scalars)
      replace_placeholder(placeholder, source.kind == ScalarSource::Kind::Seed ? seed : after(source.index));

    const Streams streams = reserve_streams(1);
    const uint64_t key = ir::mix(streams.seed, streams.first);
    const int64_t none = 0;
    writer_.add_input(seed, "random_seed");
    add_weight(type, {}, &key);
    note_update(stream, after(trace_->random_draws), next_input());
    writer_.add_input(stream, "random_stream");
    add_weight(type, {}, &none);
  }

  std::vector<Node*> needed_nodes() const {
    std::vector<Node*> roots;
    for (const Value& result : results_) roots.push_back(result.node.get());
    for (const auto& [input, value] : updates_) roots.push_back(value.node.get());
    for (const Trace::TracedSlot& slot : trace_->slots) {
      if (slot.stand_in->value != slot.placeholder) roots.push_back(slot.stand_in->value.node.get());
    }
    return creation_order(roots);
  }

  void add_captured() {
    std::unordered_map<const Storage*, std::string> names;
    for (const auto& [name, tensor] : options_.weight_names) {
      if (Access::impl(tensor)) names.emplace(Access::impl(tensor)->storage.get(), name);
    }
    const std::vector<Node*> nodes = needed_nodes();
    const std::unordered_set<const Node*> needed(nodes.begin(), nodes.end());
    for (const Trace::TracedSlot& slot : trace_->slots) {
      if (!needed.contains(slot.placeholder.node.get()) && slot.stand_in->value == slot.placeholder) continue;
      const auto named = names.find(slot.real.get());
      note_update(slot.placeholder, slot.stand_in->value, next_input());
      writer_.add_input(slot.placeholder,
                        named != names.end() ? named->second : fmt::format("weight{}", captured_.size()));
      captured_.emplace_back(program_.weights.size(), slot.real);
      add_weight(slot.placeholder.type(), {}, nullptr);
    }
  }

  const std::vector<Example> examples_;
  const ExportOptions& options_;
  const std::vector<std::string> input_names_;
  const Body no_body_ = {};
  std::optional<Trace> trace_{std::in_place, Call{no_body_, {}}, /*fullgraph=*/true};

  std::vector<ExportDim> dims_;              // by the trace's symbols
  std::vector<ir::Constraint> constraints_;  // likewise
  std::vector<Value> placeholders_;
  std::vector<std::shared_ptr<Storage>> arguments_;
  std::vector<Value> results_;
  std::vector<std::pair<int, Value>> updates_;
  std::vector<std::pair<size_t, std::shared_ptr<Storage>>> captured_;  // each with its place among the weights

  GraphWriter writer_;
  StaticProgram program_;
};

}  // namespace

ExportedProgram export_function(const FlatFunction& function, const std::vector<Tensor>& examples,
                                const std::vector<ExportDim>& dynamic_dims, const ExportOptions& options,
                                Location where) {
  const ScopedValue untaped(context().grad_enabled, false);
  std::optional<Capture> capture;
  {
    const OpScope scope(kOp, where);
    if (context().trace != nullptr || context().enclosure != nullptr || context().in_kernel)
      fail("cannot export from inside a function that is being traced");
    std::vector<Example> given;
    for (const Tensor& example : examples) {
      const TensorImpl& tensor = impl_of(example);
      if (tensor.handler) fail("example {} is wrapped", given.size());
      given.push_back({read(tensor).value, tensor.storage->device});
    }
    capture.emplace(std::move(given), options).declare(dynamic_dims);
  }
  capture->run(function, where);
  const OpScope scope(kOp, where);
  return make_exported(std::move(*capture).finish());
}

}  // namespace hagane::detail
