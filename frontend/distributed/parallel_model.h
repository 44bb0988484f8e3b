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
    /// At stages 0 and 1, a leaf of the whole's shape that never has a grad. See averaging.h.
    Tensor inlet = {};

    /// Whether the user has registered hooks. A trace then depends on that.
    bool has_hooks() const;
  };

  struct Unit {
    std::vector<Parameter> parameters;
    bool is_rest = false;  // it is what lies around the wrapped modules
  };

  /// These make the ranks' models equal, and shard them. They need an OpScope.
  ParallelModel(nn::Module& model, const distributed::DDPOptions& options);
  ParallelModel(nn::Module& model, const distributed::FSDPOptions& options);
  ~ParallelModel();
  ParallelModel(const ParallelModel&) = delete;
  ParallelModel& operator=(const ParallelModel&) = delete;

  /// All that exist, the oldest first. It needs an OpScope.
  static std::vector<ParallelModel*>& all();

  /// Without tags.
  ir::Collective collective(ir::Collective::Kind kind) const;
  /// The one that averages gradients.
  ir::Collective reduction() const;
  /// The dtype in which its gradient travels.
  DType reduce_dtype(const Parameter& parameter) const;
  /// Overwrites the buffers with those of rank 0.
  void broadcast_buffers() const;
  /// Throws unless the model still has the parameters that were wrapped, on their device.
  void require_unchanged() const;

  /// Outside `no_sync`, and in an engine's last micro-batch.
  bool syncs() const { return is_outside_no_sync.get() != 0 && is_boundary.get() != 0; }
  void set_micro_step(int64_t step);

  const ir::Origin origin;
  const distributed::ProcessGroup group;
  const distributed::MixedPrecision precision;
  const int stage = 0;
  const bool overlaps;
  const bool finds_unused;
  const bool repeats_buffers = false;
  const int64_t bucket_bytes = 0;

  Device device;
  std::vector<Unit> units;
  /// Each parameter's unit, and its place in that.
  std::unordered_map<const TensorImpl*, std::pair<size_t, size_t>> places;

  int64_t accumulation = 1;  // an engine's micro-batches in a batch
  Setting micro_step{"the number of micro-batches since the last update"};
  Setting is_boundary{"whether the micro-batch is the last of its batch", 1};
  Setting is_outside_no_sync{"whether gradients are averaged", 1};
  Setting is_average_due{"whether the latest forward pass was outside no_sync"};
  Setting has_collected{"whether gradients have been kept back by no_sync"};

 private:
  /// Given the unit of each of the model's parameters.
  void set_up(const std::vector<size_t>& unit_numbers);
  void broadcast(const std::vector<Tensor>& tensors) const;

  const nn::Module& module_;
  std::vector<Tensor> buffers_;
};

}  // namespace hagane::detail
