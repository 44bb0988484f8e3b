#include "passes/fusion/matrix_chain.h"

#include <algorithm>
#include <map>

#include "passes/memory/order_kernels.h"

namespace hagane::passes {
namespace {

using ir::Expr;
using ir::Instruction;
using ir::Kernel;
using Member = MatrixChain::Member;

/// Each block goes through all the keys and values again, which pays only if they are narrow.
constexpr int64_t kWidestHead = 256;
/// Attention has far fewer. A sum of products may be of any length, and would be followed from each of its terms.
constexpr size_t kMostMembers = 16;

/// The last axis with that stride, or -1.
int axis_with_stride(const Kernel& kernel, const Expr& index, const Expr& stride) {
  int axis = static_cast<int>(kernel.axes.size()) - 1;
  while (axis >= 0 && stride_of(index, axis) != stride) --axis;
  return axis;
}

/// How kernel `id` goes through a matrix at `index`, if it does so densely.
std::optional<Member> walk(const Kernel& kernel, int id, const Expr& index) {
  Member member = {.kernel = id, .index = index, .key = axis_with_stride(kernel, index, 1)};
  if (member.key < 0) return std::nullopt;
  Expr rebuilt = kernel.variable(member.key);
  for (Expr stride = kernel.axes[member.key].extent; rebuilt != index;
       stride *= kernel.axes[member.rows.front()].extent) {
    const int axis = axis_with_stride(kernel, index, stride);
    if (axis < 0 || member.rows.size() == kernel.axes.size()) return std::nullopt;
    if (kernel.axes[axis].inner && !member.rows.empty()) return std::nullopt;
    member.rows.insert(member.rows.begin(), axis);
    rebuilt += kernel.variable(axis) * stride;
  }
  if (member.rows.empty()) return std::nullopt;
  member.sums_queries = kernel.axes[member.rows.back()].inner;
  member.sums_keys = kernel.axes[member.key].inner;
  return member;
}

class ChainFinder {
 public:
  ChainFinder(const KernelGraph& graph, const BufferUses& uses) : graph_(graph), uses_(uses) {}

  std::optional<MatrixChain> run(int first) && {
    const Kernel& seed = kernel(first);
    if (seed.kind != Kernel::Kind::Contraction) return std::nullopt;
    const std::optional<Member> start = walk(seed, first, seed.stores[0].index);
    if (!start) return std::nullopt;
    chain_.keys = seed.axes[start->key].extent;
    chain_.queries = seed.axes[start->rows.back()].extent;
    chain_.batches = 1;
    for (const int axis : std::span(start->rows).first(start->rows.size() - 1))
      chain_.batches *= seed.axes[axis].extent;
    elements_ = chain_.batches * chain_.queries * chain_.keys;
    if (!fits(*start)) return std::nullopt;

    // A reader comes after its writer, so this also visits those that join on the way.
    members_.emplace(first, *start);
    for (const auto& [id, member] : members_) {
      if (members_.size() > kMostMembers) return std::nullopt;
      for (const ir::Store& store : kernel(id).stores) {
        if (store.index == member.index) admit_readers(store.buffer);
      }
      chain_.members.push_back(member);
    }
    const auto keeps_to_its_row = [&](const Member& member) {
      return std::ranges::all_of(kernel(member.kernel).body, [&](const Instruction& load) {
        return !chain_.holds(load.buffer) || load.index == member.index;
      });
    };
    const bool ends =
        std::ranges::any_of(chain_.members, [&](const Member& member) { return mixes(member) && member.sums_keys; });
    return ends && std::ranges::all_of(chain_.members, keeps_to_its_row) ? std::optional(std::move(chain_))
                                                                         : std::nullopt;
  }

 private:
  const Kernel& kernel(int id) const { return graph_.kernels[id].kernel; }

  /// Whether it multiplies a matrix by something else.
  bool mixes(const Member& member) const {
    return kernel(member.kernel).kind == Kernel::Kind::Contraction && (member.sums_queries || member.sums_keys);
  }

  bool fits(const Member& member) const {
    const Kernel& candidate = kernel(member.kernel);
    ir::AxisSet walked = ir::axis_bit(member.key);
    Expr elements = chain_.keys;
    for (const int axis : member.rows) {
      walked |= ir::axis_bit(axis);
      elements *= candidate.axes[axis].extent;
    }
    const Expr& rows = candidate.axes[member.rows.back()].extent;
    if (candidate.axes[member.key].extent != chain_.keys || elements != elements_ ||
        !divide_exactly(rows, chain_.queries))
      return false;
    // An error must be the first that a whole kernel would meet.
    if (candidate.serial || candidate.fallible()) return false;

    const ir::AxisSet others = (outer_axes(candidate) | inner_axes(candidate)) & ~walked;
    if (graph_.estimate(candidate, others) > kWidestHead) return false;
    if (mixes(member))
      return !member.sums_queries ||
             (rows == chain_.queries && inner_axes(candidate) == ir::axis_bit(member.rows.back()));
    const bool is_alike = candidate.kind == Kernel::Kind::Contraction
                              ? others == inner_axes(candidate)
                              : candidate.kind == Kernel::Kind::Reduction && others == 0 && !member.sums_queries;
    return is_alike && std::ranges::all_of(candidate.stores, [&](const ir::Store& store) {
             return uses_.is_plain(graph_, store.buffer);
           });
  }

  /// Makes `buffer` a matrix of the chain, if all that read it can be members.
  void admit_readers(int buffer) {
    if (graph_.buffers[buffer].escapes() || graph_.buffers[buffer].elements != elements_) return;
    if (uses_.readers[buffer].size() > kMostMembers) return;
    std::map<int, Member> joining;
    for (const int reader : uses_.readers[buffer]) {
      const std::vector<Instruction>& body = kernel(reader).body;
      const auto is_base = [&](const ir::Store& store) { return graph_.buffers[store.buffer].base == buffer; };
      if (kernel(reader).serial || std::ranges::any_of(kernel(reader).stores, is_base)) return;
      const auto load = std::ranges::find(body, buffer, &Instruction::buffer);
      std::optional<Member> member = walk(kernel(reader), reader, load->index);
      if (!member || !fits(*member)) return;
      joining.emplace(reader, std::move(*member));
    }
    chain_.matrices.push_back(buffer);
    members_.merge(joining);
  }

  const KernelGraph& graph_;
  const BufferUses& uses_;
  MatrixChain chain_;
  Expr elements_;  // of a matrix, with all its batches
  std::map<int, Member> members_;
};

}  // namespace

bool MatrixChain::holds(int buffer) const { return std::ranges::find(matrices, buffer) != matrices.end(); }

bool MatrixChain::sums_queries() const { return std::ranges::any_of(members, &Member::sums_queries); }

BufferUses::BufferUses(const KernelGraph& graph)
    : destinations(find_destinations(graph)), readers(graph.buffers.size()) {
  for (int id = 0; id < std::ssize(graph.kernels); ++id) {
    for (const int buffer : graph.reads(graph.kernels[id].kernel)) readers[buffer].push_back(id);
  }
}

bool BufferUses::is_plain(const KernelGraph& graph, int buffer) const {
  return graph.buffers[buffer].base < 0 && destinations[buffer] < 0;
}

std::optional<MatrixChain> find_matrix_chain(const KernelGraph& graph, const BufferUses& uses, int first) {
  return ChainFinder(graph, uses).run(first);
}

}  // namespace hagane::passes
