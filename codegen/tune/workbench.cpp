#include "codegen/tune/workbench.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "codegen/link.h"
#include "codegen/tune/reach.h"

namespace hagane::codegen {
namespace {

/// A program wakes its workers once, so a short kernel is launched several times within one call.
constexpr double kShortestSampleSeconds = 300e-6;
constexpr int kMostLaunchesPerSample = 256;
constexpr int64_t kPlainIntegers = 10;

bool is_same_place(const passes::Placement& a, const passes::Placement& b) {
  return a.space == b.space && (a.space == passes::Placement::Space::Arena ? a.offset == b.offset : a.index == b.index);
}

/// The user's tensors are in memory too.
int64_t most_bytes() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 8; }

}  // namespace

Workbench::Workbench(const passes::Launch& launch, std::span<const int64_t> symbols, const KernelCode& heuristic,
                     InputPool& pool)
    : symbols_(symbols), heuristic_(heuristic), pool_(pool), checks_(checks_of(launch.kernel)) {
  describe_buffers(launch);
  allocate_buffers();
  choose_integers(launch.kernel);
}

void Workbench::describe_buffers(const passes::Launch& launch) {
  const std::vector<Reach> reaches = reach_of(launch.kernel, symbols_);
  for (size_t i = 0; i < reaches.size(); ++i) {
    const DType dtype = launch.kernel.buffers[i];
    const int64_t lead_bytes = runtime::align_up(-reaches[i].first * element_size(dtype));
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
  int64_t room = most_bytes();
  for (const Buffer& buffer : buffers_) {
    room -= buffer.bytes;
    if (room < 0) ir::fail({}, "its buffers would take over an eighth of the memory");
    if (buffer.is_pooled) pooled[buffer.dtype] += runtime::align_up(buffer.bytes);
  }
  for (const auto& [dtype, bytes] : pooled) pool_.reserve(dtype, bytes);
  for (Buffer& buffer : buffers_) {
    if (!buffer.is_pooled) buffer.memory = runtime::Allocation(buffer.bytes);
  }
}

/// Indices that spread over their table are the most lifelike, but a divisor must not be 0, and an index that is
/// computed from several integers may be in range only for the smallest.
void Workbench::choose_integers(const ir::Kernel& kernel) {
  const int64_t high = index_limit(kernel, symbols_, kPlainIntegers) - 1;
  for (const IntegerRange integers : {IntegerRange{0, high}, {1, high}, {0, 0}, {1, 1}}) {
    integers_ = integers;
    for (size_t i = 0; i < buffers_.size(); ++i) fill(i);
    try {
      double seconds = run(heuristic_, 1, Aliasing::None);
      if (seconds < 10 * kShortestSampleSeconds) seconds = std::min(seconds, run(heuristic_, 2, Aliasing::None));
      launches_per_sample_ =
          static_cast<int>(std::clamp<double>(kShortestSampleSeconds / seconds, 1, kMostLaunchesPerSample));
      return;
    } catch (const Error&) {
      continue;
    }
  }
  ir::fail({}, "no sample data passes its checks");
}

void Workbench::fill(size_t buffer) const {
  if (!buffers_[buffer].is_pooled) {
    fill_with_samples(buffers_[buffer].contents(), buffers_[buffer].dtype, integers_, buffer);
  }
}

double Workbench::run(const KernelCode& code, int launches, Aliasing aliasing) {
  std::vector<void*> addresses;
  std::vector<runtime::Step> steps;
  for (int launch = 0; launch < launches; ++launch) {
    std::vector<runtime::Buffer> arguments;
    const size_t first = addresses.size();
    for (size_t i = 0; i < buffers_.size(); ++i) {
      const Buffer& buffer = buffers_[i];
      const bool is_shared = buffer.alias != static_cast<int>(i) &&
                             (aliasing == Aliasing::AsPlanned || !buffers_[buffer.alias].is_written);
      arguments.push_back({runtime::Buffer::Space::Input, static_cast<int>(addresses.size())});
      if (is_shared) {
        addresses.push_back(addresses[first + buffer.alias]);
      } else {
        std::byte* const start = buffer.is_pooled ? pool_.next(buffer.dtype, buffer.bytes) : buffer.memory.data();
        addresses.push_back(start + buffer.lead_bytes);
      }
    }
    const int after = static_cast<int>(steps.size());
    for (const KernelCode::Variant& variant : code.variants) {
      steps.push_back({.function = variant.loaded.function,
                       .tasks = ir::evaluate(variant.tasks, symbols_),
                       .scratch_bytes = ir::evaluate(variant.scratch_bytes, symbols_),
                       .buffers = arguments,
                       .after = after,
                       .checks = checks_});
    }
  }
  const runtime::Program program(std::move(steps), {}, 0);
  const auto start = std::chrono::steady_clock::now();
  program.run(addresses, {}, symbols_);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / launches;
}

// In place, values would drift from launch to launch, perhaps into the slow subnormals.
double Workbench::time(const KernelCode& code) { return run(code, launches_per_sample_, Aliasing::None); }

void Workbench::run_from_start(const KernelCode& code) {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (buffers_[i].is_written) fill(i);
  }
  pool_.rewind();
  run(code, 1, Aliasing::AsPlanned);
}

bool Workbench::is_right(const KernelCode& code) {
  if (expected_.empty()) {
    run_from_start(heuristic_);
    for (const Buffer& buffer : buffers_) {
      const std::span<std::byte> result = buffer.is_written ? buffer.contents() : std::span<std::byte>();
      expected_.emplace_back(result.begin(), result.end());
    }
  }
  run_from_start(code);
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Buffer& buffer = buffers_[i];
    if (buffer.is_written && !results_agree(buffer.contents(), expected_[i], buffer.dtype)) return false;
  }
  return true;
}

int64_t input_bytes(const passes::Plan& plan, std::span<const int64_t> symbols) {
  std::map<int, int64_t> reached;
  for (const passes::Launch& launch : plan.launches) {
    const std::vector<Reach> reaches = reach_of(launch.kernel, symbols);
    for (size_t i = 0; i < reaches.size(); ++i) {
      if (launch.buffers[i].space != passes::Placement::Space::Input) continue;
      int64_t& bytes = reached[launch.buffers[i].index];
      bytes = std::max(bytes, reaches[i].end * element_size(launch.kernel.buffers[i]));
    }
  }
  const int64_t most = most_bytes();
  int64_t total = 0;
  for (const auto& [input, bytes] : reached) total = std::min(total + runtime::align_up(bytes), most);
  return total;
}

}  // namespace hagane::codegen
