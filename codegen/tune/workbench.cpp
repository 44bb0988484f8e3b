#include "codegen/tune/workbench.h"

#include <algorithm>
#include <map>

#include "codegen/tune/reach.h"

namespace hagane::codegen {
namespace {

/// A short kernel is launched several times for one measurement.
constexpr double kShortestSampleSeconds = 300e-6;
constexpr int kMostLaunchesPerSample = 256;
constexpr int64_t kPlainIntegers = 10;

bool is_same_place(const passes::Placement& a, const passes::Placement& b) {
  return a.space == b.space && (a.space == passes::Placement::Space::Arena ? a.offset == b.offset : a.index == b.index);
}

}  // namespace

Workbench::Workbench(const passes::Launch& launch, const Backend& backend, const Trial& heuristic, InputPool& pool)
    : backend_(backend), heuristic_(heuristic), pool_(pool) {
  // A sum that differs in its last bit may be rounded to a narrower dtype on its way to a result.
  for (const ir::Instruction& instruction : launch.kernel.body)
    least_tolerance_ = std::max(least_tolerance_, tolerance(instruction.dtype));
  describe_buffers(launch);
  allocate_buffers();
  choose_integers(launch.kernel);
}

void Workbench::describe_buffers(const passes::Launch& launch) {
  const std::vector<Reach> reaches = reach_of(launch.kernel, backend_.symbols);
  for (size_t i = 0; i < reaches.size(); ++i) {
    const DType dtype = launch.kernel.buffers[i];
    const int64_t lead_bytes = align_sample(-reaches[i].first * element_size(dtype));
    int alias = 0;
    while (!is_same_place(launch.buffers[alias], launch.buffers[i])) ++alias;
    if (launch.kernel.buffers[alias] != dtype) alias = static_cast<int>(i);
    buffers_.push_back({dtype, lead_bytes, lead_bytes + reaches[i].end * element_size(dtype), alias,
                        reaches[i].is_written,
                        is_floating_point(dtype) && launch.buffers[i].space == passes::Placement::Space::Input});
  }
  for (const Buffer& buffer : buffers_) {
    Buffer& first = buffers_[buffer.alias];
    const int64_t tail_bytes = std::max(first.bytes - first.lead_bytes, buffer.bytes - buffer.lead_bytes);
    first.lead_bytes = std::max(first.lead_bytes, buffer.lead_bytes);
    first.bytes = first.lead_bytes + tail_bytes;
    first.is_written |= buffer.is_written;
  }
  for (Buffer& buffer : buffers_) buffer.is_pooled &= !buffers_[buffer.alias].is_written;
}

void Workbench::allocate_buffers() {
  std::map<DType, int64_t> pooled;
  int64_t room = backend_.most_bytes();
  for (const Buffer& buffer : buffers_) {
    room -= buffer.bytes;
    if (room < 0) ir::fail({}, "its buffers would take too much of the memory");
    if (buffer.is_pooled) pooled[buffer.dtype] += align_sample(buffer.bytes);
  }
  for (const auto& [dtype, bytes] : pooled) pool_.reserve(dtype, bytes);
  for (Buffer& buffer : buffers_) {
    if (!buffer.is_pooled) buffer.memory = backend_.allocate(buffer.bytes);
  }
}

/// Indices that spread over their table are the most lifelike, but a divisor must not be 0, and an index that is
/// computed from several integers may be in range only for the smallest.
void Workbench::choose_integers(const ir::Kernel& kernel) {
  const int64_t high = index_limit(kernel, backend_.symbols, kPlainIntegers) - 1;
  for (const IntegerRange integers : {IntegerRange{0, high}, {1, high}, {0, 0}, {1, 1}}) {
    integers_ = integers;
    for (size_t i = 0; i < buffers_.size(); ++i) fill(i);
    try {
      double seconds = time(heuristic_, 1);
      if (seconds < 10 * kShortestSampleSeconds) seconds = std::min(seconds, time(heuristic_, 2));
      launches_per_sample_ =
          static_cast<int>(std::clamp<double>(kShortestSampleSeconds / seconds, 1, kMostLaunchesPerSample));
      return;
    } catch (const Error&) {
      if (!kernel.fallible()) throw;
    }
  }
  ir::fail({}, "no sample data passes its checks");
}

void Workbench::fill(size_t buffer) const {
  if (!buffers_[buffer].is_pooled) {
    backend_.fill(buffers_[buffer].contents(), buffers_[buffer].dtype, integers_, buffer);
  }
}

Trial::Addresses Workbench::next_addresses(Aliasing aliasing) {
  Trial::Addresses addresses;
  for (const Buffer& buffer : buffers_) {
    const bool is_shared = buffer.alias != std::ssize(addresses) &&
                           (aliasing == Aliasing::AsPlanned || !buffers_[buffer.alias].is_written);
    if (is_shared) {
      addresses.push_back(addresses[buffer.alias]);
    } else {
      std::byte* const start = buffer.is_pooled ? pool_.next(buffer.dtype, buffer.bytes) : buffer.memory.get();
      addresses.push_back(start + buffer.lead_bytes);
    }
  }
  return addresses;
}

// In place, values would drift from launch to launch, perhaps into the slow subnormals.
double Workbench::time(const Trial& code, int launches) {
  std::vector<Trial::Addresses> addresses;
  for (int launch = 0; launch < launches; ++launch) addresses.push_back(next_addresses(Aliasing::None));
  return code.time(addresses) / launches;
}

double Workbench::time(const Trial& code) { return time(code, launches_per_sample_); }

void Workbench::run_from_start(const Trial& code) {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (buffers_[i].is_written) fill(i);
  }
  pool_.rewind();
  code.run(next_addresses(Aliasing::AsPlanned));
}

bool Workbench::is_right(const Trial& code) {
  if (expected_.empty()) {
    run_from_start(heuristic_);
    for (const Buffer& buffer : buffers_)
      expected_.push_back(buffer.is_written ? backend_.read(buffer.contents()) : std::vector<std::byte>());
  }
  run_from_start(code);
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Buffer& buffer = buffers_[i];
    if (!buffer.is_written) continue;
    const double error = worst_difference(backend_.read(buffer.contents()), expected_[i], buffer.dtype).error;
    if (error > std::max(least_tolerance_, tolerance(buffer.dtype))) return false;
  }
  return true;
}

}  // namespace hagane::codegen
