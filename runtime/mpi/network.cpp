#include "runtime/distributed/network.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>
#include <vector>

namespace hagane::runtime::distributed {
namespace {

/// MPI counts in ints.
constexpr int64_t kLongestMessage = 1 << 30;

void check(int result) {
  if (result == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text = {};
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  throw std::runtime_error("MPI has failed: " + std::string(text.data(), length));
}

class MpiNetwork : public Network {
 public:
  explicit MpiNetwork(MPI_Comm communicator, bool owns_mpi = false) : communicator_(communicator), owns_mpi_(owns_mpi) {
    check(MPI_Comm_set_errhandler(communicator, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(communicator, &rank_));
    check(MPI_Comm_size(communicator, &size_));
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void send(int peer, const void* data, int64_t bytes) override {
    in_messages(bytes, [&](int64_t start, int count) {
      return MPI_Isend(static_cast<const char*>(data) + start, count, MPI_BYTE, peer, 0, communicator_, next_request());
    });
  }

  void receive(int peer, void* data, int64_t bytes) override {
    in_messages(bytes, [&](int64_t start, int count) {
      return MPI_Irecv(static_cast<char*>(data) + start, count, MPI_BYTE, peer, 0, communicator_, next_request());
    });
  }

  void broadcast(int root, void* data, int64_t bytes) override {
    in_messages(bytes, [&](int64_t start, int count) {
      return MPI_Ibcast(static_cast<char*>(data) + start, count, MPI_BYTE, root, communicator_, next_request());
    });
  }

  void gather(void* all, int bytes) override {
    check(MPI_Iallgather(MPI_IN_PLACE, bytes, MPI_BYTE, all, bytes, MPI_BYTE, communicator_, next_request()));
  }

  void maximum(std::span<int64_t> values) override {
    check(MPI_Iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT64_T, MPI_MAX,
                         communicator_, next_request()));
  }

  bool is_idle() override {
    if (requests_.empty()) return true;
    int have_ended = 0;
    check(MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &have_ended, MPI_STATUSES_IGNORE));
    if (have_ended != 0) requests_.clear();
    return have_ended != 0;
  }

  std::unique_ptr<Network> split(int color) override {
    MPI_Comm part = MPI_COMM_NULL;
    check(MPI_Comm_split(communicator_, color, rank_, &part));
    return std::make_unique<MpiNetwork>(part);
  }

  std::unique_ptr<Network> split_by_host() override {
    MPI_Comm part = MPI_COMM_NULL;
    check(MPI_Comm_split_type(communicator_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &part));
    return std::make_unique<MpiNetwork>(part);
  }

  bool owns_mpi() const override { return owns_mpi_; }
  void end_mpi() override { check(MPI_Finalize()); }

 private:
  MPI_Request* next_request() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  static void in_messages(int64_t bytes, const auto& begin) {
    for (int64_t start = 0; start < bytes; start += kLongestMessage)
      check(begin(start, static_cast<int>(std::min(kLongestMessage, bytes - start))));
  }

  MPI_Comm communicator_;
  bool owns_mpi_;
  int rank_ = 0;
  int size_ = 1;
  std::vector<MPI_Request> requests_;
};

}  // namespace
}  // namespace hagane::runtime::distributed

hagane::runtime::distributed::Network* hagane_open_network() {
  using namespace hagane::runtime::distributed;
  int is_started = 0;
  int threading = 0;
  check(MPI_Initialized(&is_started));
  if (is_started == 0) check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading));
  check(MPI_Query_thread(&threading));
  if (threading < MPI_THREAD_SERIALIZED)
    throw std::runtime_error(
        "MPI has to be started by MPI_Init_thread with MPI_THREAD_SERIALIZED or more, and support it");
  MPI_Comm own = MPI_COMM_NULL;  // apart from the program's messages
  check(MPI_Comm_dup(MPI_COMM_WORLD, &own));
  return new MpiNetwork(own, is_started == 0);
}
