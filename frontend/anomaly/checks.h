// `detect_anomaly`. A program of its own looks for anomalies before the real one runs, so fusion hides nothing and
// nothing has been overwritten when one is found.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "frontend/anomaly/probe.h"
#include "frontend/core/executable.h"
#include "frontend/core/node.h"

namespace hagane::detail {

/// For a compiled function's graph. It compiles when it is first run.
class AnomalyCheck {
 public:
  /// Outputs past the first `outputs`, and the inputs that only those need, are left out.
  AnomalyCheck(std::shared_ptr<const ir::Graph> graph, size_t outputs, Site site)
      : graph_(std::move(graph)), outputs_(outputs), site_(std::move(site)) {}

  /// The message for the first anomaly.
  std::optional<std::string> find(std::span<void* const> inputs, std::span<const int64_t> symbols);

 private:
  std::shared_ptr<const ir::Graph> graph_;
  size_t outputs_;
  Site site_;
  std::once_flag prepared_;
  std::optional<Probe> probe_;
  Executable program_;
};

/// For lazy code: each node on the way to `values` that is an anomaly, with its message, the first one first. Null
/// values are skipped. It needs an OpScope.
std::vector<std::pair<const Node*, std::string>> find_anomalies(std::span<const Value> values, Device device = {});
/// Throws the first of them, if the mode is on and the values are those of lazy code.
void check_for_anomalies(std::span<const Value> values);

}  // namespace hagane::detail
