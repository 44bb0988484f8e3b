#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "passes/processor.h"

namespace hagane::passes {

/// An optimised graph as a sequence of steps, one for each time that a value is computed into memory. It estimates
/// the most memory that is alive at once, without fusing anything, and lowers that by computing values again.
class Timeline {
 public:
  /// With `primal_outputs` it is a joint graph, whose backward half holds all that is saved for it until its end.
  Timeline(const ir::Graph& graph, Processor processor, std::optional<int> primal_outputs);

  /// Beyond the inputs and outputs.
  int64_t peak() const;
  /// Of what is alive at the peak, drops the value that frees the most bytes for the work, and computes it again before
  /// its next use. False if there is none, or the work has grown too far.
  bool drop_one();
  /// What is computed again reads all else through barriers.
  ir::Graph to_graph() const;

 private:
  /// What is known of a node that has memory.
  struct Stored {
    int64_t bytes = 0;
    double cost = 0;
    std::vector<ir::NodeId> sources = {};  // the stored nodes that it reads
    bool is_repeatable = false;
  };

  struct Step {
    ir::NodeId node;
    std::vector<int> sources;  // the step that it takes each of its node's from
    int round = 0;             // the drop that has added it
    bool is_port = false;
  };

  class Lifetimes;
  class Drop;
  class Writer;

  void note_stored(ir::NodeId id, const std::vector<int64_t>& hints);
  void apply(const Drop& drop, const Lifetimes& lifetimes);

  const ir::Graph* graph_;
  std::vector<bool> is_stored_;
  std::vector<Stored> stored_;
  std::vector<Step> steps_;
  std::vector<int> order_;
  int backward_ = 0;  // where in the order the backward half starts, if there is one
  int rounds_ = 0;
  double work_left_ = 0;
};

}  // namespace hagane::passes
