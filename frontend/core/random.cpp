#include "frontend/core/random.h"

#include "frontend/compile/trace.h"
#include "frontend/core/enclosure.h"

namespace hagane {
namespace detail {
namespace {

std::atomic<int64_t> current_seed = 0;
std::atomic<int64_t> streams_used = 0;
thread_local Streams* own_streams = nullptr;

}  // namespace

Streams reserve_streams(int64_t count) {
  if (own_streams == nullptr) return {current_seed, streams_used.fetch_add(count)};
  return {own_streams->seed, std::exchange(own_streams->first, own_streams->first + count)};
}

void resume_streams(Streams next) {
  if (own_streams != nullptr) {
    *own_streams = next;
  } else {
    current_seed = next.seed;
    streams_used = next.first;
  }
}

OwnRandomNumbers::OwnRandomNumbers(uint64_t seed)
    : next_{static_cast<int64_t>(seed), 0}, outer_(std::exchange(own_streams, &next_)) {}

OwnRandomNumbers::~OwnRandomNumbers() { own_streams = outer_; }

RandomStream next_random_stream() {
  if (context().enclosure != nullptr && !context().enclosure->allows_random)
    require_no_enclosure("random numbers are drawn");
  if (Trace* trace = context().trace) {
    const auto [seed, stream] = trace->random_stream();
    return {make_tensor({seed}), make_tensor({stream})};
  }
  const Streams streams = reserve_streams(1);
  return {make_tensor({make_scalar_leaf(ir::Literal(DType::Int64, streams.seed))}),
          make_tensor({make_scalar_leaf(ir::Literal(DType::Int64, streams.first))})};
}

}  // namespace detail

void manual_seed(uint64_t seed, Location where) {
  const detail::OpScope scope("manual_seed", where);
  detail::break_graph("the seed is set");
  detail::resume_streams({static_cast<int64_t>(seed), 0});
}

}  // namespace hagane
