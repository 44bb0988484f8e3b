#pragma once

#include <optional>
#include <vector>

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Kernels that hand each other dense matrices of queries by keys, which nothing else needs: the scores and weights of
/// attention, or in its backward pass the weights and the scores' gradient. No member mixes two rows of a matrix,
/// unless it sums over them, so the chain can be cut into blocks of queries.
struct MatrixChain {
  struct Member {
    int kernel;
    ir::Expr index;         // of all its accesses to the matrices
    int key;                // the axis along a row
    std::vector<int> rows;  // the axes that count the rows, outermost first. The last has the queries
    bool sums_queries = false;
    bool sums_keys = false;
  };

  std::vector<Member> members;  // in the order in which they run
  std::vector<int> matrices;
  ir::Expr batches;
  ir::Expr queries;
  ir::Expr keys;

  bool holds(int buffer) const;
  bool sums_queries() const;
};

/// What the search for chains looks up.
struct BufferUses {
  explicit BufferUses(const KernelGraph& graph);

  /// Whether its memory is for the planner to choose: it is no write in place.
  bool is_plain(const KernelGraph& graph, int buffer) const;

  std::vector<int> destinations;
  std::vector<std::vector<int>> readers;
};

/// The longest chain that starts with the contraction `first`, if one of its contractions sums over the keys.
std::optional<MatrixChain> find_matrix_chain(const KernelGraph& graph, const BufferUses& uses, int first);

}  // namespace hagane::passes
