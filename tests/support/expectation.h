#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/error_bounds.h"
#include "passes/processor.h"

namespace hagane::testing {

using ir::Bounded;
using ir::kUnknown;

/// What running a graph must give: its outputs, followed by its inputs as it leaves them.
class Expectation {
 public:
  Expectation(const ir::Graph& graph, std::span<const ir::Array> inputs, std::span<const int64_t> symbols = {},
              passes::Processor processor = passes::Processor::Cpu);

  /// Describes the first element of `results` that no correct implementation could give. Empty if there is none.
  std::string mismatch(std::span<const ir::Array> results) const;

  const std::vector<Bounded>& results() const { return results_; }

 private:
  std::vector<std::string> names_;
  std::vector<Bounded> results_;
};

}  // namespace hagane::testing
