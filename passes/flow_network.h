#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace hagane::passes {

/// Finds a minimum cut by Dinic's maximum-flow algorithm, without recursion.
class FlowNetwork {
 public:
  /// An edge that is never cut. Some other edge must lie on every path from the source to the sink.
  static constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

  explicit FlowNetwork(int vertices) : edges_of_(vertices) {}

  void add_edge(int from, int to, int64_t capacity);

  /// For each vertex, whether it lies on the sink's side of the minimum cut that is closest to the sink.
  std::vector<bool> min_cut(int source, int sink);

 private:
  /// Edges 2i and 2i + 1 are each other's reverse.
  struct Edge {
    int to;
    int64_t room;
  };

  /// The fewest edges with room from each vertex to the sink, or -1.
  std::vector<int> distances_to(int sink) const;
  void fill_shortest_paths(int source, int sink, std::vector<int> distances);

  std::vector<Edge> edges_;
  std::vector<std::vector<int>> edges_of_;
};

}  // namespace hagane::passes
