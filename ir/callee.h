// What a `call` node runs: a branch, a loop, a C++ function or a block kernel. To the graph around it, it is a pure
// function. Its regions are closed graphs with symbols of their own, so that no pass has to look inside.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace hagane::ir {

inline constexpr int kGridAxes = 3;
inline constexpr NodeId kMaxBlockKernelNodes = 8192;

struct Callee {
  enum class Kind : uint8_t {
    /// Operand 0, a bool[], picks the first region if it is set and else the second. That gets the other operands.
    Branch,
    /// Both regions take all the operands. While the first gives true, the second updates its leading inputs, whose
    /// last values are the results.
    Loop,
    /// The function that is bound to `name` (ir/external.h). The one region only has its inputs' and outputs' types.
    External,
    /// Likewise, but the function is given memory on a GPU.
    ExternalCuda,
    /// The one region runs for each point of a grid, in no particular order. Its outputs are the grid's sizes. Its
    /// inputs are the point's indices and then flat memory: the operands, and after those any that starts out
    /// unspecified. The results are the memory that it updates.
    Blocks,
  };

  Kind kind = Kind::Branch;
  std::vector<Graph> regions;
  std::string name = {};
  std::vector<Literal> numbers = {};  // for an external function, beside its tensors
  std::array<uint64_t, 2> digest = {};

  bool is_external() const { return kind == Kind::External || kind == Kind::ExternalCuda; }
  std::vector<TensorType> operand_types() const;
  std::vector<TensorType> result_types() const;
  /// The result that starts out as that operand, if there is one.
  std::optional<int> result_in_place_of(int operand) const;
};

std::string_view to_string(Callee::Kind kind);
std::optional<Callee::Kind> parse_callee_kind(std::string_view name);

/// Fills in the digest. Throws an Error that names `origin` if the regions do not suit the kind.
CalleeRef seal(Callee callee, const Origin& origin);

/// The attributes of a `call` of regions that have their caller's symbols. The callee keeps those that it uses.
Attributes call_attributes(Callee callee, const Origin& origin);

/// What a `call` or an `invoke` gives. Throws an Error that names `origin` if the operands do not suit it.
std::vector<TensorType> call_types(std::span<const TensorType> operands, const Attributes& attributes,
                                   const Origin& origin);

/// The graph with `sizes[i]` for its symbol i, and with `symbols`, which those are made of.
Graph with_symbols(const Graph& graph, const Shape& sizes, std::vector<Symbol> symbols);

/// Whether a node of a block kernel can report an error.
bool is_checked(const Node& node);

}  // namespace hagane::ir
