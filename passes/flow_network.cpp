#include "passes/flow_network.h"

#include <algorithm>

namespace hagane::passes {

void FlowNetwork::add_edge(int from, int to, int64_t capacity) {
  edges_of_[from].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, capacity});
  edges_of_[to].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

std::vector<bool> FlowNetwork::min_cut(int source, int sink) {
  std::vector<int> distances = distances_to(sink);
  while (distances[source] >= 0) {
    fill_shortest_paths(source, sink, std::move(distances));
    distances = distances_to(sink);
  }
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

void FlowNetwork::fill_shortest_paths(int source, int sink, std::vector<int> distances) {
  const auto room = [&](int edge) { return edges_[edge].room; };
  std::vector<size_t> tried(edges_of_.size());  // how many of a vertex's edges lead nowhere any more
  std::vector<int> path;
  while (distances[source] >= 0) {
    const int vertex = path.empty() ? source : edges_[path.back()].to;
    if (vertex == sink) {
      const auto narrowest = std::ranges::min_element(path, {}, room);
      const int64_t flow = room(*narrowest);
      for (const int edge : path) {
        edges_[edge].room -= flow;
        edges_[edge ^ 1].room += flow;
      }
      path.erase(narrowest, path.end());
    } else if (tried[vertex] == edges_of_[vertex].size()) {
      distances[vertex] = -1;
      if (!path.empty()) path.pop_back();
    } else if (const int edge = edges_of_[vertex][tried[vertex]];
               room(edge) > 0 && distances[edges_[edge].to] == distances[vertex] - 1) {
      path.push_back(edge);
    } else {
      ++tried[vertex];
    }
  }
}

}  // namespace hagane::passes
