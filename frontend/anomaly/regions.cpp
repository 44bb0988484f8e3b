#include "frontend/anomaly/regions.h"

#include "frontend/anomaly/checks.h"
#include "ir/array.h"
#include "ir/callee.h"

namespace hagane::detail {
namespace {

using Kind = ir::Callee::Kind;

std::vector<void*> addresses_of(std::span<ir::Array> arrays) {
  std::vector<void*> addresses;
  for (ir::Array& array : arrays) addresses.push_back(array.bytes().data());
  return addresses;
}

/// It takes and gives memory of the host's, whatever the device.
class Region {
 public:
  Region(const ir::Graph& graph, const Site& outer, std::span<const int64_t> symbols)
      : site_{outer.device, outer.tf32, false, std::vector<Device>(graph.inputs().size()),
              std::vector<Device>(graph.outputs.size())},
        symbols_(symbols),
        check_(std::make_shared<const ir::Graph>(graph), graph.outputs.size(), site_),
        graph_(graph) {}

  std::optional<std::string> find(std::span<ir::Array> inputs) { return check_.find(addresses_of(inputs), symbols_); }

  void run(std::span<ir::Array> inputs, std::vector<void*> outputs) {
    if (!program_) program_.emplace(graph_, site_, passes::PassLog());
    std::vector<void*> sources = addresses_of(inputs);
    program_->run(sources, outputs, symbols_);
  }

 private:
  Site site_;
  std::span<const int64_t> symbols_;
  AnomalyCheck check_;
  const ir::Graph& graph_;
  std::optional<Executable> program_;
};

std::optional<std::string> find_within(const ir::Callee& callee, std::span<ir::Array> operands, const Site& site,
                                       std::span<const int64_t> symbols) {
  Region first(callee.regions[0], site, symbols);
  Region second(callee.regions[1], site, symbols);
  if (callee.kind == Kind::Branch) return (operands[0][0].integer() != 0 ? first : second).find(operands.subspan(1));
  while (true) {
    bool goes_on = false;
    first.run(operands, {&goes_on});
    if (!goes_on) return std::nullopt;
    if (auto found = second.find(operands)) return found;
    second.run(operands, {});
  }
}

}  // namespace

std::string message_for(const Anomaly& anomaly, const ir::Graph& graph, Site site, std::vector<void*> inputs,
                        std::span<const int64_t> symbols) {
  const ir::Node& node = graph[anomaly.node];
  if (node.op != ir::Op::Call) return anomaly.message;
  const ir::Callee& callee = *node.attributes[ir::attr::kCallee].callee;
  if (callee.kind != Kind::Branch && callee.kind != Kind::Loop) return anomaly.message;

  ir::Graph before = graph;
  before.updates.clear();
  before.outputs.clear();
  std::vector<ir::Array> operands;
  for (const ir::Value operand : node.operands) {
    before.outputs.push_back({fmt::format("operand{}", operands.size()), operand});
    operands.emplace_back(graph.type(operand), symbols);
  }
  site.outputs.assign(operands.size(), Device());
  std::vector<void*> outputs = addresses_of(operands);
  Executable(std::move(before), site, {}).run(inputs, outputs, symbols);
  const ir::Sizes sizes = evaluate(node.attributes[ir::attr::kSizes], symbols);
  return find_within(callee, operands, site, sizes).value_or(anomaly.message);
}

}  // namespace hagane::detail
