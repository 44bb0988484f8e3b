#include "frontend/anomaly/checks.h"

#include <hagane/anomaly.h>

#include <unordered_map>

#include "frontend/anomaly/regions.h"
#include "frontend/compile/trace.h"
#include "frontend/core/flush.h"
#include "frontend/core/linearize.h"
#include "frontend/core/program_cache.h"

namespace hagane {
namespace detail {
namespace {

std::vector<void*> addresses_of(std::vector<int32_t>& levels) {
  std::vector<void*> addresses;
  for (int32_t& level : levels) addresses.push_back(&level);
  return addresses;
}

}  // namespace

std::optional<std::string> AnomalyCheck::find(std::span<void* const> inputs, std::span<const int64_t> symbols) {
  std::call_once(prepared_, [&] {
    std::vector<ir::Value> results;
    for (const ir::Port& output : std::span(graph_->outputs).first(outputs_)) results.push_back(output.value);
    for (const ir::Update& update : graph_->updates) results.push_back(update.value);
    probe_.emplace(*graph_, results);
    site_.replays = false;
    site_.outputs.assign(probe_->size(), Device());
    program_ = Executable(probe_->graph(), site_, {});
  });
  std::vector<int32_t> levels(probe_->size());
  std::vector<void*> sources(inputs.begin(), inputs.end());
  sources.resize(graph_->inputs().size());
  std::vector<void*> destinations = addresses_of(levels);
  std::vector<void*> changeable = sources;
  program_.run(changeable, destinations, symbols);
  const std::vector<Anomaly> found = probe_->anomalies(levels);
  if (found.empty()) return std::nullopt;
  return message_for(found.front(), *graph_, site_, std::move(sources), symbols);
}

std::vector<std::pair<const Node*, std::string>> find_anomalies(std::span<const Value> values, Device device) {
  std::vector<Node*> roots;
  for (const Value& value : values) {
    if (value && !value.node->is_leaf()) roots.push_back(value.node.get());
  }
  const std::vector<Node*> order = creation_order(roots);
  GraphWriter writer;
  Site site = {device};
  std::vector<void*> inputs;
  for (const Value& leaf : writer.add_leaves(order, "x")) {
    inputs.push_back(leaf.memory()->data());
    site.inputs.push_back(leaf.memory()->device());
    if (site.device.is_cpu()) site.device = site.inputs.back();
  }
  writer.append(order);
  std::vector<ir::Value> results;
  for (const Value& value : values) {
    if (value && !value.node->is_leaf()) results.push_back(writer[value]);
  }

  const Probe probe(writer.graph, results);
  if (probe.size() == 0) return {};
  std::vector<int32_t> levels(probe.size());
  site.outputs.resize(probe.size());
  run_cached(probe.graph(), site, inputs, addresses_of(levels));

  std::unordered_map<ir::NodeId, const Node*> recorded;
  for (const Node* node : order) {
    if (!node->is_leaf()) recorded.try_emplace(writer.find(*node, 0).node, node);
  }
  std::vector<std::pair<const Node*, std::string>> found;
  for (const Anomaly& it : probe.anomalies(levels))
    found.emplace_back(recorded.at(it.node), message_for(it, writer.graph, site, inputs, {}));
  return found;
}

void check_for_anomalies(std::span<const Value> values) {
  if (!context().detects_anomalies || context().trace != nullptr || context().enclosure != nullptr) return;
  if (const auto found = find_anomalies(values); !found.empty()) throw Error(found.front().second);
}

}  // namespace detail

namespace autograd {

using detail::context;

bool is_anomaly_enabled() { return context().detects_anomalies; }

/// What is pending runs under the mode that it was recorded in. A failure stays with the tensors that it affects.
void set_detect_anomaly(bool enabled, Location where) {
  const detail::OpScope scope("detect_anomaly", where);
  detail::break_graph("it is switched inside the function; switch it around the call");
  if (context().detects_anomalies != enabled) detail::flush();
  context().detects_anomalies = enabled;
}

DetectAnomalyGuard::DetectAnomalyGuard(Location where) : previous_(is_anomaly_enabled()) {
  set_detect_anomaly(true, where);
}

DetectAnomalyGuard::~DetectAnomalyGuard() { set_detect_anomaly(previous_); }

}  // namespace autograd
}  // namespace hagane
