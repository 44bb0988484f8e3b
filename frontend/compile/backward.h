#pragma once

// The backward half of a compiled function, and its place on the tape.

#include <atomic>
#include <map>

#include "frontend/compile/traced_tape.h"
#include "frontend/core/executable.h"

namespace hagane::detail {

/// It is compiled when a gradient first reaches it, which in inference is never. Sizes are in the program's symbols.
class Backward {
 public:
  Backward(ir::Graph graph, Site site, TracedTape tape, passes::PassLog log, codegen::Tuning tuning)
      : site(std::move(site)),
        tape(std::move(tape)),
        graph_(std::move(graph)),
        log_(std::move(log)),
        tuning_(std::move(tuning)) {}

  struct Program {
    Executable executable;
    std::vector<bool> is_reached;  // for each gradient
  };

  /// For gradients at those of the results. It needs an OpScope.
  const Program& program(const std::vector<bool>& is_given);
  /// The first that was compiled, or null.
  const Executable* compiled() const { return first_; }

  Site site;
  std::vector<int> saved_inputs;  // of the forward program
  std::vector<ir::TensorType> saved_types;
  std::vector<ir::TensorType> tangent_types;
  std::vector<std::string> refusals;  // for each tangent, why it may only be zero, or nothing
  std::vector<int> gradient_inputs;   // among the trace's inputs, one for each output
  std::vector<ir::TensorType> gradient_types;
  TracedTape tape;

 private:
  ir::Graph graph_;
  passes::PassLog log_;
  codegen::Tuning tuning_;
  std::map<std::vector<bool>, Program> programs_;
  std::atomic<const Executable*> first_ = nullptr;
};

/// An input of the backward program, at some bytes into a computed value. Holding the node and not its memory is what
/// gets it a copy if the memory is to be overwritten.
struct Saved {
  Value value;
  int64_t offset = 0;
};

/// What one call keeps for its backward half.
struct SavedCall {
  std::vector<Saved> for_program;
  std::vector<int64_t> program_symbols;
  std::vector<Saved> for_tape;  // null where the call overwrites the input
  std::vector<int64_t> trace_symbols;
  std::vector<Watch> watches;
};

std::shared_ptr<TapeNode> make_backward_node(std::shared_ptr<Backward> backward, std::vector<Edge> inputs,
                                             SavedCall saved);

}  // namespace hagane::detail
