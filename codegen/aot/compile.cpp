#include "codegen/aot/compile.h"

#include "codegen/aot/description.h"
#include "codegen/link.h"
#include "codegen/tune/algorithms.h"
#include "codegen/tune/record_store.h"
#include "codegen/tune/tuner.h"
#include "ir/composites.h"
#include "passes/optimize.h"

namespace hagane::codegen::aot {
namespace {

using Relation = ir::Constraint::Relation;
using Space = runtime::Buffer::Space;

static_assert(int{kAotEqual} == int(Relation::Equal) && int{kAotLessOrEqual} == int(Relation::LessOrEqual));
static_assert(int{kAotInput} == int(Space::Input) && int{kAotOutput} == int(Space::Output) &&
              int{kAotArena} == int(Space::Arena) && int{kAotScratch} == int(Space::Scratch));

// Nothing is loaded, so in the steps a kernel's number stands for its address.
runtime::KernelFunction as_address(size_t kernel) { return reinterpret_cast<runtime::KernelFunction>(kernel); }
int64_t as_number(runtime::KernelFunction function) { return reinterpret_cast<intptr_t>(function); }

class Compiler {
 public:
  Compiler(const cpu::Destination& destination, const Tuning& tuning) : destination_(destination), tuning_(tuning) {}

  Object compile(const ir::Graph& graph, const Interface& interface) && {
    const int64_t arguments = std::ssize(graph.inputs()) - std::ssize(interface.weight_offsets);
    std::vector<AotFeature> features;
    for (const auto& [name, leaf, subleaf, word, bit, saved_state] : destination_.features)
      features.push_back({out_.text(std::string(name)), static_cast<uint32_t>(leaf), subleaf, word, bit, saved_state});
    std::vector<AotList> shapes;
    for (const ir::Port& port : graph.outputs) shapes.push_back(out_.sizes(graph.type(port.value).shape));
    ir::Shape counts;
    for (const std::span ports : {std::span(graph.inputs()).first(arguments), std::span(graph.outputs)}) {
      for (const ir::Port& port : ports) counts.push_back(element_count(graph.type(port.value).shape));
    }
    const auto is_of_a_weight = [&](const ir::Update& update) { return update.input >= arguments; };
    const int64_t main = program(graph, interface.constraints);

    const AotDescription root = {.version = HAGANE_AOT_VERSION,
                                 .features = out_.list(features),
                                 .weights = interface.weights,
                                 .weight_offsets = out_.list(interface.weight_offsets),
                                 .writes_weights = std::ranges::any_of(graph.updates, is_of_a_weight),
                                 .arguments = arguments,
                                 .output_shapes = out_.list(shapes),
                                 .counts = out_.sizes(counts),
                                 .programs = programs_,
                                 .main = main};
    object_.bytes = cpu::package(functions_, std::move(out_).finish(root), interface.symbol, destination_);
    return std::move(object_);
  }

 private:
  int64_t program(ir::Graph graph, std::vector<ir::Constraint> constraints) {
    if (consults_records(tuning_)) graph = choose_algorithms(graph, destination_.target, {}, tuning_);
    graph = ir::expand_composites(graph);
    for (const ir::Constraint& bound : bounds_of_views(graph)) add_constraint(constraints, bound);
    const std::vector<std::string> names = graph.symbol_names();
    std::vector<int64_t> name_texts;
    for (const std::string& name : names) name_texts.push_back(out_.text(name));
    std::vector<AotConstraint> checked;
    for (const ir::Constraint& it : constraints) {
      checked.push_back({out_.size(it.left), static_cast<int64_t>(it.relation), out_.size(it.right),
                         out_.text(to_string(it, names))});
    }

    const passes::Plan plan = passes::plan(passes::optimize(std::move(graph), {}));
    BufferTable table;
    std::vector<AotStep> steps;
    for (const runtime::Step& it : link_steps(plan, lower(plan), table, [](const ir::Graph&) { return nullptr; }))
      steps.push_back(step(it));
    return out_.add(AotProgram{.number = programs_++,
                               .symbol_names = out_.list(name_texts),
                               .constraints = out_.list(checked),
                               .steps = out_.list(steps),
                               .arena_offsets = out_.sizes(table.arena_offsets()),
                               .arena_bytes = out_.size(plan.arena_bytes)});
  }

  /// The code of each launch.
  std::vector<std::shared_ptr<const KernelCode>> lower(const passes::Plan& plan) {
    const Workload workload{plan, destination_.target, plan.hints};
    std::vector<DistinctKernel> kernels = group_launches(workload);
    choose_schedules(workload, kernels, tuning_);
    std::vector<std::shared_ptr<const KernelCode>> code(plan.launches.size());
    for (const DistinctKernel& distinct : kernels) {
      const auto lowered = std::make_shared<KernelCode>();
      Decider decider(distinct.choices);
      for (ir::loop::Function& function : lower_variants(*distinct.kernel, workload, decider)) {
        lowered->variants.push_back({{as_address(functions_.size())}, function.tasks, function.scratch_bytes});
        functions_.push_back(std::move(function));
      }
      for (const int launch : distinct.launches) code[launch] = lowered;
      ++object_.kernels;
      if (!distinct.choices.empty()) ++object_.tuned_kernels;
    }
    return code;
  }

  AotStep step(const runtime::Step& step) {
    std::vector<AotBuffer> buffers;
    for (const auto& [space, index] : step.buffers) buffers.push_back({static_cast<int64_t>(space), index});
    std::vector<AotCheck> checks;
    for (const auto& [id, kind, origin] : step.checks) {
      checks.push_back({id, kind == runtime::Check::Kind::Division,
                        out_.text(origin.op.empty() ? "" : fmt::format("{}: ", origin.op)),
                        out_.text(origin.file.empty() ? "" : fmt::format(" ({})", place(origin)))});
    }
    std::vector<AotMember> members;
    if (step.bundle) {
      for (const auto& [first_task, first_buffer, symbols] : step.bundle->members)
        members.push_back({first_task, first_buffer, out_.list(symbols)});
    }
    const ir::Expr scratch_bytes =
        step.invocation ? std::ssize(step.invocation->sizes) * int64_t{sizeof(int64_t)} : step.scratch_bytes;
    return {.kernel = as_number(step.function),
            .tasks = out_.size(step.tasks),
            .scratch_bytes = out_.size(scratch_bytes),
            .after = step.after,
            .buffers = out_.list(buffers),
            .checks = out_.list(checks),
            .members = out_.list(members),
            .band = step.band ? band(*step.band) : 0,
            .invocation = step.invocation ? invocation(*step.invocation) : 0};
  }

  int64_t band(const runtime::Band& band) {
    std::vector<AotBandPart> parts;
    for (const runtime::Band::Part& part : band.parts)
      parts.push_back({as_number(part.function), out_.size(part.tasks), part.first_buffer});
    return out_.add(AotBand{.parts = out_.list(parts),
                            .first_symbol = band.first_symbol,
                            .symbol_bytes = runtime::Band::symbol_bytes(band.first_symbol),
                            .blocks = out_.size(band.blocks),
                            .strands = out_.size(band.strands),
                            .shared_bytes = out_.size(band.shared_bytes)});
  }

  int64_t invocation(const runtime::Invocation& invocation) {
    const ir::Callee& callee = *invocation.callee;
    if (callee.is_external())
      ir::fail(invocation.origin, "the op `{}` is a C++ function, which an object cannot hold", callee.name);
    return out_.add(AotInvocation{.is_loop = callee.kind == ir::Callee::Kind::Loop,
                                  .operands = static_cast<int64_t>(invocation.operands),
                                  .sizes = out_.sizes(invocation.sizes),
                                  .regions = {program(callee.regions[0], {}), program(callee.regions[1], {})}});
  }

  const cpu::Destination& destination_;
  const Tuning& tuning_;
  Description out_;
  std::vector<ir::loop::Function> functions_;
  int64_t programs_ = 0;
  Object object_;
};

}  // namespace

Object compile(const ir::Graph& graph, const Interface& interface, const cpu::Destination& destination,
               const Tuning& tuning) {
  ir::ensure(!tuning.search, "an object for another machine cannot be timed");
  return Compiler(destination, tuning).compile(graph, interface);
}

}  // namespace hagane::codegen::aot
