// Communication between processes, as calls of an external function (ir/callee.h).
//
// A collective's operands are one tensor for each tag, and then a token, an i64[] whose value means nothing. Its
// results are likewise. A frontend passes each the token of the one before, which keeps them alive, apart and in order.
#pragma once

#include "ir/callee.h"

namespace hagane::ir {

inline constexpr std::string_view kCollective = "hagane_collective";
/// The halves that the planner makes of one. The start gives a ticket, for which the wait gives the results.
inline constexpr std::string_view kStartCollective = "hagane_start_collective";
inline constexpr std::string_view kWaitForCollective = "hagane_wait_for_collective";

/// Among p ranks, a shard of a tensor of n elements is a stretch of ceil(n / p), with zeros past the tensor's end.
struct Collective {
  enum class Kind : uint8_t { AllReduce, AllGather, ReduceScatter, Broadcast, Barrier };
  enum class Reduction : uint8_t { Sum, Avg, Product, Min, Max };

  Kind kind = Kind::Barrier;
  Reduction reduction = Reduction::Sum;
  int group = 0;
  int root = 0;
  int64_t bucket_bytes = 0;  // it may be joined with neighbours of its own sort, up to this size
  bool overlaps = true;      // it may start before its place in the graph
  /// What each tensor is to the caller. Ranks have to agree on it, as on the tensor's type.
  std::vector<int64_t> tags = {};

  bool reduces() const { return kind == Kind::AllReduce || kind == Kind::ReduceScatter; }
  bool operator==(const Collective&) const = default;
};

inline bool is_collective(const Callee& callee) { return callee.is_external() && callee.name == kCollective; }

/// The types of a call's tensors and tokens, in the symbols of its caller.
struct CollectiveSignature {
  std::vector<Symbol> symbols;
  std::vector<TensorType> operands;
  std::vector<TensorType> results;
  bool on_gpu = false;
};

/// The attributes of a `call` of one of the three functions.
Attributes collective_call(std::string_view function, const Collective& collective,
                           const CollectiveSignature& signature, const Origin& origin);

/// From the numbers of such a callee. Throws an Error that names `origin` if they are none of a collective.
Collective collective_of(std::span<const Literal> numbers, const Origin& origin);

/// "all_reduce(sum)", "broadcast from rank 2"
std::string to_string(const Collective& collective);

}  // namespace hagane::ir
