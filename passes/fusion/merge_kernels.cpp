#include "passes/fusion/merge_kernels.h"

#include <algorithm>
#include <map>
#include <set>

#include "passes/fusion/merge_pair.h"
#include "passes/fusion/normalize_axes.h"

namespace hagane::passes {
namespace {

/// How many kernels a search for a cycle may visit. It keeps fusion linear, and stops it from stretching lifetimes.
constexpr size_t kSearchLimit = 256;
/// Likewise, how many readers it may look through at one kernel.
constexpr size_t kMostReaders = 1024;
constexpr size_t kNearestSiblings = 2;
/// Below this, reading a buffer once more costs too little to tie two kernels together.
constexpr int64_t kSmallestSharedRead = 1 << 10;
/// A reduction over so many points does not wait for checks that come after it.
constexpr int64_t kFewestPointsNotToHold = 1 << 16;

struct Candidate {
  int64_t bytes_saved;
  int first;
  int second;
  int buffer;
};

class Merger {
 public:
  explicit Merger(KernelGraph& graph)
      : graph_(graph), writer_(graph.buffers.size(), -1), readers_(graph.buffers.size()) {
    for (int id = 0; id < std::ssize(graph.kernels); ++id) {
      nodes_.push_back({.merged_into = id, .position = id, .version = id});
      attach(id);
      if (kernel(id).fallible()) last_fallible_ = id;
    }
    versions_ = static_cast<int>(nodes_.size());
  }

  void run() {
    // One merge can make another possible, by absorbing a kernel that stood between the two.
    for (bool merged = true; merged;) {
      merged = false;
      for (const Candidate& candidate : candidates()) merged |= try_merge(candidate);
    }
    std::map<int, FusedKernel> ordered;
    for (int id = 0; id < std::ssize(nodes_); ++id) {
      if (nodes_[id].merged_into == id) explain_refusals(id);
    }
    for (int id = 0; id < std::ssize(nodes_); ++id) {
      if (nodes_[id].merged_into == id) ordered.emplace(nodes_[id].position, std::move(graph_.kernels[id]));
    }
    graph_.kernels.clear();
    for (auto& [position, kernel] : ordered) graph_.kernels.push_back(std::move(kernel));
  }

 private:
  struct Node {
    int merged_into;
    int position;  // in a topological order that is kept up to date
    int version;   // names its present contents
    std::vector<int> reads = {};
  };

  ir::Kernel& kernel(int id) { return graph_.kernels[id].kernel; }

  int find(int id) {
    while (nodes_[id].merged_into != id) id = nodes_[id].merged_into = nodes_[nodes_[id].merged_into].merged_into;
    return id;
  }

  void attach(int id) {
    nodes_[id].reads = graph_.reads(kernel(id));
    for (const int buffer : nodes_[id].reads) readers_[buffer].insert(id);
    for (const ir::Store& store : kernel(id).stores) writer_[store.buffer] = id;
  }

  void detach(int id) {
    for (const int buffer : nodes_[id].reads) readers_[buffer].erase(id);
    for (const ir::Store& store : kernel(id).stores) writer_[store.buffer] = -1;
  }

  std::vector<Candidate> candidates() const {
    std::vector<Candidate> found;
    for (int buffer = 0; buffer < std::ssize(graph_.buffers); ++buffer) {
      const Buffer& shared = graph_.buffers[buffer];
      const int64_t bytes = graph_.estimate(shared.elements) * element_size(shared.dtype);
      std::vector<int> readers(readers_[buffer].begin(), readers_[buffer].end());
      std::ranges::sort(readers, {}, [&](int id) { return nodes_[id].position; });
      const bool saves_store = readers.size() == 1 && !shared.escapes();
      // What is computed again would move back to where the first time is.
      std::erase_if(readers, [&](int id) { return std::ranges::count(graph_.kernels[id].fenced, buffer) > 0; });
      for (size_t i = 0; i < readers.size(); ++i) {
        if (writer_[buffer] >= 0)
          found.push_back({saves_store ? 2 * bytes : bytes, writer_[buffer], readers[i], buffer});
        for (size_t back = 1; back <= std::min(i, kNearestSiblings) && bytes >= kSmallestSharedRead; ++back) {
          found.push_back({bytes - 1, readers[i - back], readers[i], buffer});
        }
      }
    }
    std::ranges::sort(found, {},
                      [](const Candidate& it) { return std::tuple(-it.bytes_saved, it.buffer, it.second, it.first); });
    return found;
  }

  /// The kernels between `from` and `to` in the order that a path leads to from `from`, going towards `to`.
  std::variant<std::vector<int>, Refusal> reachable_between(int from, int to) {
    const int low = std::min(nodes_[from].position, nodes_[to].position);
    const int high = std::max(nodes_[from].position, nodes_[to].position);
    std::vector<int> found = {from};
    std::set<int> seen;
    for (size_t i = 0; i < found.size(); ++i) {
      const bool goes_forward = nodes_[from].position == low;
      if (goes_forward && count_readers(found[i]) > kMostReaders) return "too many kernels read the results";
      for (const int next : goes_forward ? consumers(found[i]) : producers(found[i])) {
        if (next == to && i > 0) return "another kernel must run between them";
        if (low < nodes_[next].position && nodes_[next].position < high && seen.insert(next).second)
          found.push_back(next);
      }
      if (found.size() > kSearchLimit) return "they are too far apart";
    }
    found.erase(found.begin());
    std::ranges::sort(found, {}, [&](int id) { return nodes_[id].position; });
    return found;
  }

  size_t count_readers(int id) {
    size_t count = 0;
    for (const ir::Store& store : kernel(id).stores) count += readers_[store.buffer].size();
    return count;
  }

  std::vector<int> consumers(int id) {
    std::vector<int> found;
    for (const ir::Store& store : kernel(id).stores)
      found.insert(found.end(), readers_[store.buffer].begin(), readers_[store.buffer].end());
    return found;
  }

  std::vector<int> producers(int id) const {
    std::vector<int> found;
    for (const int buffer : nodes_[id].reads) {
      if (writer_[buffer] >= 0) found.push_back(writer_[buffer]);
    }
    return found;
  }

  /// An input is written only after the last kernel that can fail. A reduction would keep its operand alive until then.
  bool would_hold_back(int first, int second) {
    const ir::Kernel& producer = kernel(first);
    const auto updates = [&](const ir::Store& store) { return graph_.buffers[store.buffer].updates >= 0; };
    return first < last_fallible_ && producer.kind == ir::Kernel::Kind::Reduction &&
           kernel(second).kind == ir::Kernel::Kind::Map && std::ranges::any_of(kernel(second).stores, updates) &&
           graph_.estimate(producer, ~ir::AxisSet{}) >= kFewestPointsNotToHold;
  }

  bool try_merge(const Candidate& candidate) {
    int first = find(candidate.first);
    int second = find(candidate.second);
    if (nodes_[first].position > nodes_[second].position) std::swap(first, second);
    const std::tuple attempt(nodes_[first].version, nodes_[second].version, candidate.buffer);
    if (first == second) return false;
    if (const auto known = refusals_.find(attempt); known != refusals_.end() && known->second.lasting) return false;
    if (would_hold_back(first, second)) {
      refusals_[attempt] = {"an input is written only after all checks", true};
      return false;
    }

    const auto after = reachable_between(first, second);
    const auto before = std::holds_alternative<Refusal>(after) ? after : reachable_between(second, first);
    if (const auto* refusal = std::get_if<Refusal>(&before)) {
      refusals_[attempt] = {*refusal, false};
      return false;
    }
    auto merged = merge_pair(graph_, kernel(first), kernel(second), candidate.buffer);
    if (const auto* refusal = std::get_if<Refusal>(&merged)) {
      refusals_[attempt] = {*refusal, true};
      return false;
    }
    reorder(std::get<0>(before), first, second, std::get<0>(after));
    replace(first, second, std::get<ir::Kernel>(std::move(merged)));
    return true;
  }

  /// Deals the same positions out again, so that what `second` needs comes first and what needs `first` last.
  void reorder(std::vector<int> before, int first, int second, const std::vector<int>& after) {
    before.push_back(first);
    before.push_back(second);
    before.insert(before.end(), after.begin(), after.end());
    std::vector<int> positions(before.size());
    std::ranges::transform(before, positions.begin(), [&](int id) { return nodes_[id].position; });
    std::ranges::sort(positions);
    for (size_t i = 0; i < before.size(); ++i) nodes_[before[i]].position = positions[i];
  }

  void replace(int first, int second, ir::Kernel merged) {
    detach(first);
    detach(second);
    std::erase_if(merged.stores, [&](const ir::Store& store) {
      return readers_[store.buffer].empty() && !graph_.buffers[store.buffer].escapes();
    });
    kernel(first) = normalize_axes(std::move(merged));
    kernel(second) = {};
    std::ranges::copy(graph_.kernels[second].fenced, std::back_inserter(graph_.kernels[first].fenced));
    nodes_[second].merged_into = first;
    nodes_[first].version = versions_++;
    attach(first);
  }

  void explain_refusals(int id) {
    for (const int buffer : nodes_[id].reads) {
      if (writer_[buffer] < 0) continue;
      const auto found = refusals_.find({nodes_[writer_[buffer]].version, nodes_[id].version, buffer});
      if (found == refusals_.end()) continue;
      graph_.kernels[id].refusals.push_back(fmt::format("the writer of t{}: {}", buffer, found->second.reason));
    }
  }

  struct Verdict {
    Refusal reason;
    bool lasting;  // it holds until one of the two kernels changes
  };

  KernelGraph& graph_;
  std::vector<Node> nodes_;
  std::vector<int> writer_;
  std::vector<std::set<int>> readers_;
  std::map<std::tuple<int, int, int>, Verdict> refusals_;
  int versions_ = 0;
  int last_fallible_ = -1;
};

}  // namespace

void merge_kernels(KernelGraph& graph) { Merger(graph).run(); }

}  // namespace hagane::passes
