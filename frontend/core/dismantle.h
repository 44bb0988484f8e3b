#pragma once

#include <algorithm>
#include <iterator>
#include <memory>
#include <vector>

namespace hagane::detail {

/// Drops links to nodes, and in turn the `links` of each node that goes with them. A long chain would overflow the
/// stack if each node destroyed its own. It needs no lock, since a tensor may be dropped without one.
template <class Link, class Linked>
void dismantle(std::vector<Link> dying, std::vector<Link> Linked::* links) {
  while (!dying.empty()) {
    const Link last = std::move(dying.back());
    dying.pop_back();
    if (last.node.use_count() != 1) continue;
    // Reading the count orders nothing. Dropping a reference shows this thread what the other owners have written.
    std::shared_ptr<Linked>(last.node).reset();
    std::vector<Link>& own = (*last.node).*links;
    std::ranges::move(own, std::back_inserter(dying));
    own.clear();
  }
}

}  // namespace hagane::detail
