#include "passes/flow_network.h"

#include <algorithm>
#include <queue>
#include <utility>

namespace hagane::passes {
namespace {

/// Excess that is shut in would rise for ever. After so many steps it waits until the distances are found anew.
constexpr int kMostRises = 8;

}  // namespace

void FlowNetwork::add_edge(int from, int to, int64_t capacity) {
  edges_of_[from].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, capacity});
  edges_of_[to].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

std::vector<bool> FlowNetwork::min_cut(int source, int sink) {
  for (const int edge : edges_of_[source]) add_excess(edges_[edge].to, std::exchange(edges_[edge].room, 0));
  std::vector<int> distances = distances_to(sink);
  while (drain(sink, distances)) distances = distances_to(sink);
  std::vector<bool> sink_side;
  for (const int distance : distances) sink_side.push_back(distance >= 0);
  return sink_side;
}

std::vector<int> FlowNetwork::distances_to(int sink) const {
  std::vector<int> distances(edges_of_.size(), -1);
  distances[sink] = 0;
  std::vector<int> queue = {sink};
  for (size_t head = 0; head < queue.size(); ++head) {
    const int vertex = queue[head];
    for (const int edge : edges_of_[vertex]) {
      const int neighbour = edges_[edge].to;
      if (edges_[edge ^ 1].room == 0 || distances[neighbour] >= 0) continue;
      distances[neighbour] = distances[vertex] + 1;
      queue.push_back(neighbour);
    }
  }
  return distances;
}

bool FlowNetwork::drain(int sink, std::vector<int> heights) {
  std::priority_queue<std::pair<int, int>> active;  // the highest first
  for (int vertex = 0; vertex < std::ssize(heights); ++vertex) {
    if (heights[vertex] > 0 && excess_[vertex] > 0) active.emplace(heights[vertex], vertex);
  }
  if (active.empty()) return false;

  std::vector<size_t> tried(heights.size());  // how many of a vertex's edges are full or do not lead down
  std::vector<int> rises(heights.size());
  while (!active.empty()) {
    const int vertex = active.top().second;
    active.pop();
    while (excess_[vertex] > 0 && heights[vertex] > 0) {
      if (tried[vertex] == edges_of_[vertex].size()) {
        if (rises[vertex]++ == kMostRises) break;
        heights[vertex] = lowest_height(vertex, heights);
        tried[vertex] = 0;
        continue;
      }
      const int edge = edges_of_[vertex][tried[vertex]];
      auto& [to, room] = edges_[edge];
      if (room == 0 || heights[to] != heights[vertex] - 1) {
        ++tried[vertex];
        continue;
      }
      if (to != sink && excess_[to] == 0) active.emplace(heights[to], to);
      const int64_t flow = std::min(excess_[vertex], room);
      room -= flow;
      edges_[edge ^ 1].room += flow;
      excess_[vertex] -= flow;
      add_excess(to, flow);
    }
  }
  return true;
}

int FlowNetwork::lowest_height(int vertex, const std::vector<int>& heights) const {
  int lowest = -1;
  for (const int edge : edges_of_[vertex]) {
    const auto [to, room] = edges_[edge];
    if (room > 0 && to != vertex && heights[to] >= 0 && (lowest < 0 || heights[to] < lowest)) lowest = heights[to] + 1;
  }
  return lowest;
}

void FlowNetwork::add_excess(int vertex, int64_t flow) {
  excess_[vertex] += std::min(flow, kUnlimited - excess_[vertex]);
}

}  // namespace hagane::passes
