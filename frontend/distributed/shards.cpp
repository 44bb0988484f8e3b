#include "frontend/distributed/shards.h"

#include <hagane/ops.h>

#include <map>
#include <numeric>

#include "frontend/compile/trace.h"
#include "frontend/core/flush.h"
#include "frontend/distributed/collectives.h"
#include "frontend/files/file.h"

namespace hagane::detail {
namespace {

using Shardings = std::map<std::weak_ptr<Storage>, Sharding, std::owner_less<>>;

Shardings& shardings() {
  static auto& all = *new Shardings;
  return all;
}

const std::shared_ptr<Storage>& real_storage(const Tensor& tensor) {
  const std::shared_ptr<Storage>& storage = Access::impl(tensor)->storage;
  const Trace* trace = context().trace;
  return trace != nullptr && storage->is_traced && storage->slot >= 0 ? trace->slots[storage->slot].real : storage;
}

void note_shard(const Tensor& tensor, Sharding sharding) {
  Shardings& all = shardings();
  if (std::has_single_bit(all.size())) std::erase_if(all, [](const auto& entry) { return entry.first.expired(); });
  all[real_storage(tensor)] = std::move(sharding);
}

}  // namespace

int64_t Sharding::count() const { return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()); }

const Sharding* sharding_of(const Tensor& tensor) {
  const auto found = shardings().find(real_storage(tensor));
  return found != shardings().end() ? &found->second : nullptr;
}

void require_no_shards(const std::map<std::string, Tensor>& tensors) {
  for (const auto& [name, tensor] : tensors) {
    const Sharding* const sharding = tensor.defined() ? sharding_of(tensor) : nullptr;
    if (sharding != nullptr && (sharding->group.size() > 1 || sharding->sizes.size() != 1))
      fail("{} is a shard; use save_checkpoint, load_checkpoint and merge_checkpoint", quote(name));
  }
}

void require_averaged(const Tensor& parameter) {
  if (sharding_of(parameter) == nullptr || same_shape(shape_of(parameter), shape_of(parameter.grad()))) return;
  fail("a shard has the gradient {}; step outside the wrapper's calls, and after a backward pass outside no_sync",
       describe(parameter.grad()));
}

Tensor rows_of_shards(const Tensor& whole, distributed::ProcessGroup group) {
  const Sharding sharding = {group, whole.sizes().vec()};
  const int64_t ranks = group.size();
  const int64_t share = sharding.share(group.size());
  return pad(whole.reshape({sharding.count()}), {0, ranks * share - sharding.count()}).reshape({ranks, share});
}

void replace_contents(const Tensor& tensor, const Tensor& other) {
  TensorImpl& self = *Access::impl(tensor);
  other.requires_grad_(bool(self.base->edge));
  const TensorImpl& fresh = *Access::impl(other);
  self.storage = fresh.storage;
  self.base = fresh.base;
  self.layout = fresh.layout;
  self.is_view = false;
  self.anchor = nullptr;
  self.steps.clear();
}

void keep_shard(const Tensor& tensor, distributed::ProcessGroup group) {
  const ScopedValue<Trace*> untraced(context().trace, nullptr);
  Sharding sharding = {group, tensor.sizes().vec()};
  const int64_t share = sharding.share(group.size());
  const int64_t start = std::min(group.rank() * share, sharding.count());
  const int64_t width = element_size(tensor.dtype());
  const Tensor whole = tensor.detach().contiguous();
  const TensorImpl& source = impl_of(whole);
  const Tensor shard = tensor_from_bytes(tensor.dtype(), {share}, [&](std::span<std::byte> bytes) {
    const int64_t own = std::min(share, sharding.count() - start) * width;
    const std::byte* const data = settle(*source.storage) + (source.layout->offset.constant() + start) * width;
    copy_bytes(Device(), bytes.data(), whole.device(), data, own);
    std::ranges::fill(bytes.subspan(own), std::byte{});
  });
  const Tensor placed = shard.to(whole.device());
  note_shard(placed, std::move(sharding));
  replace_contents(tensor, placed);
}

void follow_sharding(const Tensor& parameter, const Tensor& state) {
  const Sharding* const sharding = sharding_of(parameter);
  if (sharding == nullptr || sharding_of(state) != nullptr) return;
  if (Access::impl(state)->layout->sizes == Access::impl(parameter)->layout->sizes) return note_shard(state, *sharding);
  keep_shard(state, sharding->group);
}

Tensor stack_across_shards(const std::vector<Tensor>& numbers, const std::vector<Tensor>& parameters) {
  constexpr int kNoGroup = -1;
  std::vector<std::pair<int, std::vector<Tensor>>> by_group;
  for (size_t i = 0; i < numbers.size(); ++i) {
    const Sharding* const sharding = sharding_of(parameters[i]);
    const int group = sharding != nullptr ? GroupAccess::id(sharding->group) : kNoGroup;
    auto found = std::ranges::find(by_group, group, &decltype(by_group)::value_type::first);
    if (found == by_group.end()) found = by_group.insert(found, {group, {}});
    found->second.push_back(numbers[i]);
  }
  std::vector<Tensor> parts;
  for (const auto& [group, own] : by_group)
    parts.push_back(group == kNoGroup ? stack(own) : all_gather(stack(own), GroupAccess::with_id(group)));
  return parts.size() == 1 ? parts.front() : cat(parts);
}

}  // namespace hagane::detail
