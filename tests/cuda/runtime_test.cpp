#include <deque>
#include <future>
#include <numeric>
#include <thread>

#include "runtime/cuda/allocator.h"
#include "runtime/cuda/copy.h"
#include "runtime/cuda/pinned_stash.h"
#include "runtime/cuda/replays.h"
#include "tests/catch.h"
#include "tests/cuda/cuda_runner.h"
#include "tests/cuda/driver_calls.h"
#include "tests/support/arrays.h"
#include "tests/support/hir.h"

namespace hagane::testing {
namespace {

namespace cuda = runtime::cuda;
using Reals = std::vector<double>;

/// A graph with buffers that stay on the device from call to call.
class Resident {
 public:
  Resident(const ir::Graph& graph, const std::vector<ir::Array>& inputs, size_t misalignment = 0)
      : program_(compile_for_cuda(graph).program), output_count_(graph.outputs.size()) {
    for (const ir::Port& output : graph.outputs) arrays_.emplace_back(graph.type(output.value), ir::Sizes{});
    arrays_.insert(arrays_.end(), inputs.begin(), inputs.end());
    for (const ir::Array& array : arrays_) pointers_.push_back(buffers_.emplace_back(array, misalignment).data());
    arena_.emplace(program_->arena_bytes(arguments()));
    default_stream().synchronize();
  }

  void run(cuda::StreamHandle stream = nullptr) const { program_->run(arguments(), arena_->data(), stream); }
  void replay(cuda::StreamHandle stream = nullptr) const { program_->replay(arguments(), arena_->data(), stream); }

  void drop_program() { program_.reset(); }

  /// The outputs, and then the inputs.
  const std::vector<ir::Array>& read() {
    for (size_t i = 0; i < arrays_.size(); ++i) buffers_[i].read(arrays_[i]);
    return arrays_;
  }

 private:
  runtime::Arguments arguments() const {
    return {std::span(pointers_).subspan(output_count_), std::span(pointers_).first(output_count_), {}};
  }

  std::shared_ptr<const cuda::Program> program_;
  size_t output_count_;
  std::vector<ir::Array> arrays_;
  std::deque<DeviceBuffer> buffers_;
  std::vector<void*> pointers_;
  std::optional<DeviceBuffer> arena_;
};

/// Several kernels, which add each row's sum to the column of that number.
ir::Graph counting_graph() {
  return hir(R"(
    input x : i32[64, 64]
    sums = permute(sum(x, axes=[1]), axes=[1, 0])
    output total = sum(sums, axes=[1])
    update x = add(x, broadcast(sums, shape=[64, 64])))");
}

std::vector<ir::Array> counted(int calls) {
  std::vector state = {ir::Array(), uniform_array(DType::Int32, {64, 64}, 1, 0, 9)};
  for (int call = 0; call < calls; ++call) state = run_interpreted(counting_graph(), {state[1]});
  return state;
}

TEST_CASE("an index out of range on a GPU is an error, after which the context still works") {
  const auto [call, size] =
      GENERATE(std::pair("gather(x, i, axes=[0], wrap=false)", 300),
               std::pair("sum(gather(x, i, axes=[0], wrap=true), axes=[0])", 300),
               std::pair("scatter(x, cast(i, dtype=f32), i, accumulate=true, axes=[0], wrap=false)", 300),
               std::pair("scatter(x, cast(i, dtype=f32), i, accumulate=false, axes=[0], wrap=false)", 300),
               std::pair("cumsum(gather(x, i, axes=[0], wrap=false), axis=0)", 300));
  CAPTURE(call);
  const ir::Graph graph = hir(fmt::format("input x : f32[{}]; input i : i64[1000]; output y = {}", size, call));
  const Runner run = cuda_runner(graph);
  std::vector inputs = {make_array(DType::Float32, {size}, Reals(size, 2)),
                        uniform_array(DType::Int64, {1000}, 1, 0, size)};
  const std::vector<ir::Array> expected = run_interpreted(graph, inputs);
  for (const int64_t wrong : {int64_t{size}, int64_t{-301}, int64_t{1} << 40}) {
    std::vector spoilt = inputs;
    spoilt[1].set(777, {DType::Int64, wrong});
    CHECK_THROWS_WITH(run(spoilt, {}), ContainsSubstring(fmt::format("index {} is out of range for size 300", wrong)));
    CHECK(elements_of(run(inputs, {})[0]) == elements_of(expected[0]));
  }
}

TEST_CASE("an integer division by zero on a GPU is an error, but not in an idle thread") {
  const Runner run = cuda_runner(hir("input a : i32[3, 5]; output y = sum(div(a, a), axes=[1])"));
  Reals elements(15, 7);
  CHECK(elements_of(run({make_array(DType::Int32, {3, 5}, elements)}, {})[0]) == Reals{5, 5, 5});
  elements[9] = 0;
  CHECK_THROWS_WITH(run({make_array(DType::Int32, {3, 5}, elements)}, {}), ContainsSubstring("division by zero"));
}

TEST_CASE("a failed check on a GPU leaves the inputs as they were") {
  const ir::Graph graph = hir(R"(
    input weights : f32[8]
    input labels : i64[2]
    loss = sum(gather(weights, labels, axes=[0], wrap=false), axes=[0])
    update weights = sub(weights, broadcast(loss, shape=[8])))");
  const Reals weights = {1, 2, 3, 4, 5, 6, 7, 8};
  Resident step(graph, {make_array(DType::Float32, {8}, weights), make_array(DType::Int64, {2}, {3, 8})});
  step.run();
  CHECK_THROWS_WITH(default_stream().synchronize(), ContainsSubstring("index 8 is out of range for size 8"));
  CHECK(elements_of(step.read()[0]) == weights);
}

TEST_CASE("a failed check on a GPU leaves an input alone whose update shares a launch with an output") {
  const ir::Graph graph = hir(R"(
    input table : f32[8]
    input labels : i64[2]
    input a : f32[16]
    input b : f32[24]
    input weights : f32[32]
    output picked = gather(table, labels, axes=[0], wrap=false)
    output c = neg(a)
    output d = neg(b)
    update weights = neg(weights))");
  const auto ones = [](int64_t size) { return make_array(DType::Float32, {size}, Reals(size, 1)); };
  Resident step(graph, {ones(8), make_array(DType::Int64, {2}, {3, 8}), ones(16), ones(24), ones(32)});
  step.run();
  CHECK_THROWS_WITH(default_stream().synchronize(), ContainsSubstring("index 8 is out of range for size 8"));
  CHECK(elements_of(step.read().back()) == Reals(32, 1));
}

TEST_CASE("buffers at any address are copied to where vectors can take them, and back") {
  Resident counter(counting_graph(), {counted(0)[1]}, 4);
  counter.run();
  CHECK((counter.read() == counted(1)));
}

TEST_CASE("a replayed graph does what the launches would, on any stream") {
  const cuda::OwnedStream own(cuda::Device::at(0));
  const cuda::Stream stream = GENERATE(false, true) ? own.get() : default_stream();
  Resident counter(counting_graph(), {counted(0)[1]}, GENERATE(0, 4));
  for (int call = 0; call < 4; ++call) counter.replay(stream.handle);
  stream.synchronize();
  CHECK((counter.read() == counted(4)));
}

TEST_CASE("waiting for a device does not spoil the graph that another thread records") {
  const cuda::Device& device = cuda::Device::at(0);
  const cuda::DeviceScope scope(device);
  const cuda::Allocation memory(default_stream(), 4);
  std::future<void> waiter;
  const auto enqueue = [&](cuda::StreamHandle stream) {
    waiter = std::async(std::launch::async, [&] { cuda::synchronize(device); });
    waiter.wait_for(std::chrono::milliseconds(50));  // its chance to come too early
    cuda::fill_with_zeros(memory.data(), 4, {device, stream});
  };
  cuda::Replays replays(device);
  CHECK_FALSE(replays.launch({}, nullptr, nullptr, enqueue));
  CHECK(replays.launch({}, nullptr, nullptr, enqueue));
  CHECK_NOTHROW(waiter.get());
  default_stream().synchronize();
}

TEST_CASE("the user's own graph is not spoilt by a program that is dropped, while it is recorded or later") {
  const cuda::DeviceScope scope(default_stream().device);
  const cuda::OwnedStream own(default_stream().device);
  cuda::StreamHandle stream = own.get().handle;
  Resident recorded(counting_graph(), {counted(0)[1]});
  Resident other(hir("input x : i32[64, 64]; output y = cumsum(cumsum(x, axis=0), axis=1)"), {counted(0)[1]});
  recorded.run(stream);
  for (int call = 0; call < 2; ++call) other.replay(stream);

  cuda::driver().capture_begin(stream, /*the strictest mode*/ 0);
  recorded.replay(stream);
  other.drop_program();
  cuda::GraphHandle graph = nullptr;
  cuda::driver().capture_end(stream, &graph);
  recorded.drop_program();
  cuda::synchronize(default_stream().device);

  cuda::GraphExecHandle instance = nullptr;
  cuda::driver().graph_instantiate(&instance, graph, 0);
  cuda::driver().graph_launch(instance, stream);
  own.get().synchronize();
  CHECK((recorded.read() == counted(2)));
  cuda::driver().graph_exec_destroy(instance);
  cuda::driver().graph_destroy(graph);
}

TEST_CASE("offloading values that grow a little each time pins few blocks") {
  const cuda::Allocation memory(default_stream(), 2 << 16);
  const DriverCalls<&cuda::Driver::host_allocate> pins;
  for (int64_t bytes = 1 << 16; bytes < 2 << 16; bytes += 512)
    cuda::stash_in_pinned_memory(memory.data(), bytes, nullptr, {});
  CHECK(pins.count <= 9);
  default_stream().synchronize();
}

TEST_CASE("threads may run one program at once, each on its own stream") {
  std::deque<Resident> counters;
  for (int i = 0; i < 3; ++i) counters.emplace_back(counting_graph(), std::vector{counted(0)[1]});
  {
    std::vector<std::jthread> threads;
    for (const Resident& counter : counters) {
      threads.emplace_back([&counter] {
        const cuda::OwnedStream stream(cuda::Device::at(0));
        for (int call = 0; call < 3; ++call) counter.run(stream.get().handle);
      });
    }
  }
  for (Resident& counter : counters) CHECK((counter.read() == counted(3)));
}

TEST_CASE("copies longer than the pinned buffers arrive whole, on every device") {
  std::vector<int32_t> sent(2'500'001);
  std::iota(sent.begin(), sent.end(), 0);
  const int64_t bytes = std::ssize(sent) * 4;
  const cuda::Stream last = {cuda::Device::at(cuda::device_count() - 1)};
  const cuda::Allocation here(default_stream(), bytes);
  const cuda::Allocation there(last, bytes);
  cuda::copy_to_device(here.data(), sent.data(), bytes, default_stream());
  cuda::copy_between(there.data(), last, here.data(), default_stream(), bytes);
  std::vector<int32_t> received(sent.size());
  cuda::copy_to_host(received.data(), there.data(), bytes, last);
  CHECK((received == sent));
}

TEST_CASE("freed memory on a GPU serves only the same stream, and running out of it is an error") {
  const cuda::OwnedStream other(cuda::Device::at(0));
  cuda::empty_cache(cuda::Device::at(0));
  const void* const first = cuda::Allocation(default_stream(), 5000).data();
  CHECK(cuda::Allocation(other.get(), 5000).data() != first);
  CHECK(cuda::Allocation(default_stream(), 5001).data() == first);
  CHECK_THROWS_WITH(cuda::Allocation(default_stream(), int64_t{1} << 44), ContainsSubstring("out of memory"));
  CHECK(context_is_usable());
}

}  // namespace
}  // namespace hagane::testing
