#pragma once

#include <hagane/data_parallel.h>

#include <unordered_map>

#include "ir/collective.h"

namespace hagane::detail {

/// A model as a wrapper has divided it. DistributedDataParallel is stage 0, with all parameters in one unit.
class ParallelModel {
 public:
  struct Parameter {
    Tensor tensor;
    ir::Shape shape;  // of the whole
    int64_t tag;
    /// The leaf whose grad collects under `no_sync`: the parameter, or at stage 1 one of the whole's shape.
    Tensor collector;
  };

  struct Unit {
    std::vector<Parameter> parameters;
    Device device;
    bool is_rest = false;  // it is what lies around the wrapped modules
  };

  /// These make the ranks' models equal, and shard them. They need an OpScope.
  ParallelModel(nn::Module& model, const distributed::DDPOptions& options);
  ParallelModel(nn::Module& model, const distributed::FSDPOptions& options);

  /// Without tags.
  ir::Collective collective(ir::Collective::Kind kind) const;
  /// Overwrites the buffers with those of rank 0.
  void broadcast_buffers() const;

  const ir::Origin origin;
  const distributed::ProcessGroup group;
  const distributed::MixedPrecision precision;
  const int stage = 0;
  const bool overlaps;
  const bool repeats_buffers = false;
  const int64_t bucket_bytes = 0;

  std::vector<Unit> units;
  /// Each parameter's unit, and its place in that.
  std::unordered_map<const TensorImpl*, std::pair<size_t, size_t>> places;
  Setting syncs{"whether gradients are averaged", 1};
  Setting has_collected{"whether gradients have been kept back by no_sync"};

 private:
  /// `units` has the unit of each of the model's parameters.
  void set_up(nn::Module& model, const std::vector<size_t>& unit_numbers);
  void broadcast(const std::vector<Tensor>& tensors) const;

  std::vector<Tensor> buffers_;
};

}  // namespace hagane::detail
