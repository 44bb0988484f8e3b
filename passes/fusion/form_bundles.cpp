#include "passes/fusion/form_bundles.h"

#include <algorithm>
#include <string>
#include <unordered_map>

namespace hagane::passes {
namespace {

using ir::Expr;
using ir::Kernel;

/// Of all members together, counting buffers and symbols. A GPU gets them as parameters.
constexpr size_t kMostArguments = 2048;
/// A larger buffer is not written sooner than it has to be.
constexpr int64_t kMostEarlyBytes = 16 << 10;

/// Whether nothing but its one axis knows its length.
bool is_flat(const Kernel& kernel) {
  return kernel.axes.size() == 1 && std::ranges::all_of(all_indices(kernel), [&](const Expr& it) {
           return it.is_constant() || it == kernel.variable(0);
         });
}

/// Lets `change` replace each number that members may differ in: first the length, and then the constant indices.
void change_numbers(Kernel& kernel, const std::function<Expr(int64_t)>& change) {
  const bool flat = is_flat(kernel);
  const Expr length = change(flat ? kernel.axes[0].extent.constant() : 0);
  if (flat) kernel.axes[0].extent = length;
  for_each_access(kernel, [&](auto& access) {
    if (access.index.is_constant()) {
      if (access.buffer >= 0) access.index = change(access.index.constant());
    } else if (flat) {
      access.index = kernel.variable(0);
    }
  });
}

/// The kernels of one launch, or a kernel that stays alone.
struct Group {
  std::vector<int> kernels;
  std::vector<std::vector<int64_t>> numbers = {};  // of each

  bool differs_in(size_t number) const {
    return std::ranges::any_of(numbers, [&](const auto& member) { return member[number] != numbers[0][number]; });
  }
};

class Bundler {
 public:
  Bundler(KernelGraph& graph, const std::vector<int>& owners)
      : graph_(graph), owners_(owners), last_write_(owners.size(), -1), last_use_(owners.size(), -1) {}

  void run() {
    for (int id = 0; id < std::ssize(graph_.kernels); ++id) note_uses(graph_.kernels[id].kernel, place(id));
    const int first_symbol = static_cast<int>(graph_.hints.size());
    std::vector<FusedKernel> ordered;
    for (const Group& group : groups_) {
      if (group.kernels.size() > 1) form(group, first_symbol);
      for (const int id : group.kernels) ordered.push_back(std::move(graph_.kernels[id]));
    }
    graph_.kernels = std::move(ordered);
    // A round length, since most members will have one.
    if (varied_members_ > 0) graph_.hints[first_symbol] = (varied_elements_ / varied_members_ + 63) / 64 * 64;
  }

 private:
  bool may_join(const Kernel& kernel) const {
    const auto may_be_early = [&](const ir::Store& store) {
      const Buffer& buffer = graph_.buffers[store.buffer];
      return owners_[store.buffer] != store.buffer || buffer.input >= 0 || buffer.escapes() ||
             graph_.estimate(buffer.elements) <= kMostEarlyBytes / element_size(buffer.dtype);
    };
    return kernel.kind == Kernel::Kind::Map && suits_a_bundle(kernel) &&
           std::ranges::all_of(kernel.stores, may_be_early);
  }

  /// The last group that has to run before the kernel, or -1.
  int last_awaited(const Kernel& kernel) const {
    int last = -1;
    for (const int buffer : graph_.reads(kernel)) last = std::max(last, last_write_[owners_[buffer]]);
    for (const ir::Store& store : kernel.stores) {
      const int owner = owners_[store.buffer];
      last = std::max({last, last_use_[owner], graph_.buffers[owner].input >= 0 ? last_fallible_ : -1});
    }
    return last;
  }

  void note_uses(const Kernel& kernel, int group) {
    const auto use = [&](int buffer) { last_use_[owners_[buffer]] = std::max(last_use_[owners_[buffer]], group); };
    std::ranges::for_each(graph_.reads(kernel), use);
    for (const ir::Store& store : kernel.stores) {
      use(store.buffer);
      last_write_[owners_[store.buffer]] = group;
    }
    if (kernel.fallible()) last_fallible_ = group;
  }

  /// Puts the kernel into a group, and gives that.
  int place(int id) {
    const int next = static_cast<int>(groups_.size());
    if (!may_join(graph_.kernels[id].kernel)) {
      groups_.push_back({{id}});
      return next;
    }
    Kernel pattern = graph_.kernels[id].kernel;
    std::vector<int64_t> numbers;
    change_numbers(pattern, [&](int64_t number) {
      numbers.push_back(number);
      return Expr::symbol(0);
    });
    localize_buffers(pattern, graph_.buffers);

    int& group = newest_.try_emplace(to_string(pattern, /*origins=*/false), next).first->second;
    if (group == next || group <= last_awaited(graph_.kernels[id].kernel) ||
        (groups_[group].kernels.size() + 1) * (pattern.buffers.size() + numbers.size()) > kMostArguments) {
      group = next;
      groups_.emplace_back();
    }
    groups_[group].kernels.push_back(id);
    groups_[group].numbers.push_back(std::move(numbers));
    return group;
  }

  /// The first symbol is kept for the length, since that has a typical value.
  void form(const Group& group, int first_symbol) {
    std::vector<bool> differs(group.numbers[0].size());
    for (size_t number = 0; number < differs.size(); ++number) differs[number] = group.differs_in(number);
    Bundle bundle = {first_symbol, {}};
    for (const int id : group.kernels) {
      std::vector<int64_t>& values = bundle.members.emplace_back();
      size_t number = 0;
      change_numbers(graph_.kernels[id].kernel, [&](int64_t value) {
        if (differs[number] || number == 0) values.push_back(value);
        return differs[number++] ? Expr::symbol(first_symbol + static_cast<int>(values.size()) - 1) : value;
      });
      if (!differs[0]) continue;
      varied_elements_ += values[0];
      ++varied_members_;
    }
    graph_.hints.resize(std::max(graph_.hints.size(), first_symbol + bundle.members[0].size()));
    graph_.kernels[group.kernels[0]].bundle = std::move(bundle);
  }

  KernelGraph& graph_;
  const std::vector<int>& owners_;
  std::vector<Group> groups_;                    // in the order in which they are to run
  std::unordered_map<std::string, int> newest_;  // the last group with each pattern
  std::vector<int> last_write_;                  // the group that does so, for each owner
  std::vector<int> last_use_;
  int last_fallible_ = -1;
  int64_t varied_elements_ = 0;  // of the members whose length is a symbol
  int64_t varied_members_ = 0;
};

}  // namespace

void form_bundles(KernelGraph& graph, const std::vector<int>& owners) { Bundler(graph, owners).run(); }

}  // namespace hagane::passes
