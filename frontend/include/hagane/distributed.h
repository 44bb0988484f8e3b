// Communication among the processes that `mpirun` or `srun` has started. Without a launcher a program is a world of
// one. The first call of anything here joins the job, and all ranks have to make one.
#pragma once

#include <hagane/data.h>

namespace hagane {
namespace detail {
struct GroupAccess;
}

namespace distributed {

/// Some of the job's ranks: by default all.
class ProcessGroup {
 public:
  int rank() const;
  int size() const;

  /// The ranks of this group that give the same color, which is 0 or more, in their present order. All have to call it.
  ProcessGroup split(int color, Location where = Location::current()) const;

  /// For a DataLoader that is to give this rank its part of each batch.
  DistributedSampler sampler() const { return {rank(), size()}; }

  bool operator==(const ProcessGroup&) const = default;

 private:
  friend struct detail::GroupAccess;
  int id_ = 0;
};

inline int rank() { return ProcessGroup().rank(); }
inline int world_size() { return ProcessGroup().size(); }
/// Among the ranks on this host: the usual choice of a GPU.
int local_rank();

/// How long a rank waits for the others: to join, in a collective, and to end. At first it is 600 seconds. This call
/// alone does not join the job.
void set_timeout(double seconds, Location where = Location::current());

enum class ReduceOp : uint8_t { Sum, Avg, Product, Min, Max };

// All ranks of a group call the same collectives in the same order, on tensors of the same type; if they do not, each
// throws. Outside `compile` a collective waits for its result. Gradients flow through all but Product, Min and Max.

[[nodiscard]] Tensor all_reduce(const Tensor& tensor, ReduceOp op = ReduceOp::Sum, ProcessGroup group = {},
                                Location where = Location::current());
/// The ranks' tensors, joined along the first dimension. Those of no dimensions are stacked.
[[nodiscard]] Tensor all_gather(const Tensor& tensor, ProcessGroup group = {}, Location where = Location::current());
/// This rank's equal part of the reduction, along the first dimension.
[[nodiscard]] Tensor reduce_scatter(const Tensor& tensor, ReduceOp op = ReduceOp::Sum, ProcessGroup group = {},
                                    Location where = Location::current());
/// The tensor of rank `root` of the group.
[[nodiscard]] Tensor broadcast(const Tensor& tensor, int root = 0, ProcessGroup group = {},
                               Location where = Location::current());
/// Runs what is pending, and waits until all ranks have. Inside `compile` it is a graph break.
void barrier(ProcessGroup group = {}, Location where = Location::current());

}  // namespace distributed
}  // namespace hagane
