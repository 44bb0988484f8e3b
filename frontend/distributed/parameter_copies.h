#pragma once

#include "frontend/core/version.h"
#include "frontend/distributed/parallel_model.h"

namespace hagane::detail {

/// The gathered or converted parameters of one call, which the model's code may write to. It needs an OpScope.
class ParameterCopies {
 public:
  explicit ParameterCopies(const ParallelModel& model) : model_(model) {}

  void add(const ParallelModel::Parameter& parameter, const Tensor& copy);
  /// Gives the parameters what has been written to their copies, and lets go of those that nothing else refers to.
  void write_back();
  void clear() { copies_.clear(); }

 private:
  struct Copy {
    const ParallelModel::Parameter* parameter;
    Tensor tensor;
    std::shared_ptr<Version> version;
  };

  const ParallelModel& model_;
  std::vector<Copy> copies_;
};

}  // namespace hagane::detail
