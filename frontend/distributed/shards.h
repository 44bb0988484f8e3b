// A shard is an ordinary vector, but its storage is known to be one, so that whatever needs all of a tensor (a norm,
// a check for overflow, a checkpoint) can ask the other ranks. All of this needs an OpScope.
#pragma once

#include <hagane/distributed.h>

#include <map>

namespace hagane::detail {

/// Rank r has the elements from r * share(size) on, in row-major order, and zeros past the last.
struct Sharding {
  distributed::ProcessGroup group;
  std::vector<int64_t> sizes;  // of the whole

  int64_t count() const;
  int64_t share(int ranks) const { return (count() + ranks - 1) / ranks; }
};

/// Null unless the tensor is a shard.
const Sharding* sharding_of(const Tensor& tensor);

/// For a file that one rank writes or reads.
void require_no_shards(const std::map<std::string, Tensor>& tensors);
/// Throws if the parameter is a shard whose grad is not one.
void require_averaged(const Tensor& parameter);

/// A matrix whose rows are the ranks' shards.
Tensor rows_of_shards(const Tensor& whole, distributed::ProcessGroup group);

/// Makes a leaf this rank's shard of what it was. It stays the tensor that it is, so that modules go on holding it.
void keep_shard(const Tensor& tensor, distributed::ProcessGroup group);
/// Likewise, it takes the storage of `other`, which is no view, and loses its grad.
void replace_contents(const Tensor& tensor, const Tensor& other);

/// Makes an optimizer's state a shard if its parameter is one. It may be older than that, and so still whole.
void follow_sharding(const Tensor& parameter, const Tensor& state);

/// A vector of the numbers, each of which stands for the parameter in its place. One for a shard is there from every
/// rank.
Tensor stack_across_shards(const std::vector<Tensor>& numbers, const std::vector<Tensor>& parameters);

}  // namespace hagane::detail
