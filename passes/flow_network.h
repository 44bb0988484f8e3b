#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace hagane::passes {

/// Finds a minimum cut by Goldberg and Tarjan's push and relabel. What many paths carry goes down a long chain as one
/// push, where augmenting paths would take it once for each.
class FlowNetwork {
 public:
  /// An edge that is never cut. Some other edge must lie on every path from the source to the sink, and all the others
  /// together have less capacity.
  static constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

  explicit FlowNetwork(int vertices) : edges_of_(vertices), excess_(vertices) {}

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
  /// Lets excess flow towards the sink. False if there is none that could reach it.
  bool drain(int sink, std::vector<int> heights);
  /// One more than that of the lowest vertex that an edge with room leads to, or -1.
  int lowest_height(int vertex, const std::vector<int>& heights) const;
  void add_excess(int vertex, int64_t flow);

  std::vector<Edge> edges_;
  std::vector<std::vector<int>> edges_of_;
  std::vector<int64_t> excess_;  // how much more has flowed into each vertex than out
};

}  // namespace hagane::passes
