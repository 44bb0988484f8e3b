#include "frontend/core/tape_search.h"

namespace hagane::detail {

TapeNode* TapeSearch::from(const Edge& edge) {
  std::vector<std::pair<TapeNode*, size_t>> path;  // each node with how many of its inputs have been followed
  const auto enter = [&](const Edge& next) -> TapeNode* {
    if (!next) return nullptr;
    const auto [entry, is_new] = found_.try_emplace(next.node.get());
    if (!is_new) return entry->second;
    path.emplace_back(next.node.get(), 0);
    return is_wanted_(*next.node) ? next.node.get() : nullptr;
  };
  TapeNode* wanted = enter(edge);
  while (wanted == nullptr && !path.empty()) {
    auto& [node, followed] = path.back();
    if (followed == node->inputs.size()) {
      path.pop_back();
    } else {
      wanted = enter(node->inputs[followed++]);
    }
  }
  for (const auto& [node, followed] : path) found_[node] = wanted;
  return wanted;
}

}  // namespace hagane::detail
