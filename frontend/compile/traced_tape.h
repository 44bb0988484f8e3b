#pragma once

// A backward program leaves nothing on the tape, so its results could not be differentiated again. When they have to
// be, the tape of the trace takes the program's place: it is copied with the call's inputs for its placeholders, and
// walked as that of uncompiled code is.

#include "frontend/core/tape.h"

namespace hagane::detail {

class TracedTape {
 public:
  /// `placeholders` stand for the forward program's inputs, with a null Value for each literal.
  TracedTape(std::vector<Edge> results, std::vector<Edge> sinks, const std::vector<Value>& placeholders);

  /// The inputs of the forward program that the tape's saved values come from.
  const std::vector<int>& inputs() const { return inputs_; }
  /// The type of one of those, in the trace's symbols.
  const ir::TensorType& input_type(size_t position) const { return placeholders_[position].type(); }

  /// The gradient at each sink, with a history that goes on to that sink's entry in `edges`.
  std::vector<Variable> differentiate(const std::vector<Value>& inputs, std::span<const int64_t> symbols,
                                      std::vector<Variable> tangents, const std::vector<Edge>& edges) const;

 private:
  std::vector<Edge> results_;
  std::vector<Edge> sinks_;
  std::vector<TapeNode*> tape_;  // each after those that it refers to
  std::vector<Node*> nodes_;     // that the tape saves, and all that they depend on
  std::vector<int> inputs_;
  std::vector<Value> placeholders_;  // one for each of `inputs_`
};

}  // namespace hagane::detail
