// What Hagane needs of MPI. It lives in a library of its own (runtime/mpi/), which only a launched job loads, so that
// libhagane runs on machines without MPI.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace hagane::runtime::distributed {

/// The connections among some ranks. One thread uses it at a time. A failure is a std::runtime_error.
class Network {
 public:
  virtual ~Network() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // These only begin. Their memory is in use until `is_idle`.
  virtual void send(int peer, const void* data, int64_t bytes) = 0;
  virtual void receive(int peer, void* data, int64_t bytes) = 0;
  virtual void broadcast(int root, void* data, int64_t bytes) = 0;
  /// `all` has `bytes` for each rank, with this one's in place.
  virtual void gather(void* all, int bytes) = 0;
  virtual void maximum(std::span<int64_t> values) = 0;
  /// Moves messages along, and says whether all that has begun has ended.
  virtual bool is_idle() = 0;

  // These wait for all ranks.
  virtual std::unique_ptr<Network> split(int color) = 0;
  virtual std::unique_ptr<Network> split_by_host() = 0;

  /// Whether MPI was started for this network, and not by the program, which then ends it too.
  virtual bool owns_mpi() const = 0;
  virtual void end_mpi() = 0;
};

}  // namespace hagane::runtime::distributed

/// All the ranks of the job.
extern "C" hagane::runtime::distributed::Network* hagane_open_network();
