#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <numeric>
#include <thread>

#include "tests/catch.h"
#include "tests/codegen/loop_harness.h"

namespace hagane::codegen::testing {
namespace {

using ir::Expr;
using ir::Op;
using ir::loop::Builder;
using ir::loop::Value;

/// A page that is followed by one which faults when it is touched.
class GuardedPage {
 public:
  GuardedPage() : start_(mmap(nullptr, 2 * size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    REQUIRE(mprotect(last(0), size_, PROT_NONE) == 0);
  }
  GuardedPage(const GuardedPage&) = delete;
  GuardedPage& operator=(const GuardedPage&) = delete;
  ~GuardedPage() { munmap(start_, 2 * size_); }

  uint8_t* last(int64_t bytes) const { return static_cast<uint8_t*>(start_) + size_ - bytes; }

 private:
  size_t size_ = sysconf(_SC_PAGESIZE);
  void* start_;
};

enum class Layout : uint8_t { Contiguous, Strided, Gathered };

/// Copies the first `count` lanes from buffer 0 to buffer 1, and all that it loaded to buffer 2.
ir::loop::Function masked_copy(DType dtype, int lanes, Layout layout, const Expr& count) {
  Builder emit(std::vector(3, dtype));
  const Expr lane = emit.variable(emit.ramp(DType::Int64, lanes), lanes);
  const Expr index = layout == Layout::Contiguous ? 0 : 2 * lane + (layout == Layout::Gathered ? mod(lane, 2) : 0);
  const Value mask = emit.apply(Op::Lt, {emit.evaluate(lane), emit.evaluate(count)});
  const Value loaded = emit.load(emit.buffer(0), index, lanes, mask);
  emit.store(emit.buffer(1), index, loaded, mask);
  emit.store(emit.buffer(2), 0, loaded);
  return std::move(emit).finish(1);
}

void check_masked_copy(const cpu::LoadedKernel& kernel, DType dtype, int lanes, Layout layout, int count) {
  const int size = element_size(dtype);
  const auto place = [&](int lane) {
    return size * (layout == Layout::Contiguous ? lane : 2 * lane + (layout == Layout::Gathered ? lane % 2 : 0));
  };
  const int bytes = count == 0 ? 0 : place(count - 1) + size;
  const GuardedPage from;
  const GuardedPage to;
  for (int i = 0; i < bytes; ++i) from.last(bytes)[i] = dtype == DType::Bool ? i % 3 != 0 : 1 + i % 251;
  std::vector<uint8_t> loaded(lanes * size, 0xff);
  run(kernel, {from.last(bytes), to.last(bytes), loaded.data()}, {count});

  std::vector<uint8_t> expected_loaded(loaded.size());
  std::vector<uint8_t> expected_stored(bytes);
  for (int lane = 0; lane < count; ++lane) {
    std::memcpy(&expected_loaded[lane * size], from.last(bytes) + place(lane), size);
    std::memcpy(&expected_stored[place(lane)], from.last(bytes) + place(lane), size);
  }
  CAPTURE(dtype, lanes, layout, count);
  CHECK(loaded == expected_loaded);
  CHECK(std::vector(to.last(bytes), to.last(0)) == expected_stored);
}

TEST_CASE("lanes that a mask turns off touch no memory and load zero") {
  const Layout layout = GENERATE(Layout::Contiguous, Layout::Strided, Layout::Gathered);
  for (const DType dtype : {DType::Bool, DType::UInt8, DType::BFloat16, DType::Float32, DType::Int64}) {
    for (const int lanes : {1, 2, 8, 64}) {
      for (const bool baseline : {false, true}) {
        const auto kernel = load(masked_copy(dtype, lanes, layout, Expr::symbol(0)), baseline);
        for (int count = 0; count <= lanes; ++count) check_masked_copy(kernel, dtype, lanes, layout, count);
      }
      for (const int count : {lanes * 3 / 8, lanes - 1}) {
        check_masked_copy(load(masked_copy(dtype, lanes, layout, count)), dtype, lanes, layout, count);
      }
    }
  }
}

TEST_CASE("a mask may have holes, and the last lane to store at one place wins") {
  Builder emit(std::vector{DType::Bool, DType::Int64, DType::Int16, DType::Int16});
  const Value mask = emit.load(emit.buffer(0), 0, 4);
  const Value values = emit.apply(Op::Add, {emit.ramp(DType::Int16, 4), emit.constant({DType::Int16, 1})});
  emit.store(emit.buffer(2), emit.variable(emit.load(emit.buffer(1), 0, 4), 2), values, mask);
  emit.store(emit.buffer(3), 0, values, mask);
  std::array<uint8_t, 4> on = {1, 0, 2, 0};
  std::array<int64_t, 4> places = {1, int64_t{1} << 50, 1, 1};
  std::array<int16_t, 2> scattered{};
  std::array<int16_t, 4> in_place{};
  run(load(std::move(emit).finish(1)), {on.data(), places.data(), scattered.data(), in_place.data()});
  CHECK(scattered == std::array<int16_t, 2>{0, 3});
  CHECK(in_place == std::array<int16_t, 4>{1, 0, 3, 0});
}

TEST_CASE("index expressions have the values that they have at compile time") {
  const Expr n = Expr::symbol(0);
  const auto expressions = [&](const Expr& i) {
    return std::vector{floor_div(i, 4),       mod(i, 4),
                       floor_div(i, 3),       mod(i, 7),
                       floor_div(i - 9, 4),   mod(i - 9, 4),
                       floor_div(i - 9, 3),   mod(i - 9, 7),
                       floor_div(i, n),       mod(i * i, n + 1),
                       floor_div(i - 9, n),   mod(5 - i, n),
                       min(i, n) * max(i, 3), mod(i * 0x7fffffff, 11)};
  };
  constexpr int kExtent = 16;
  const int lanes = GENERATE(1, 8);
  const auto count = std::ssize(expressions(0));
  Builder emit(std::vector{DType::Int64});
  emit.loop(kExtent / lanes, [&](const Expr& step) {
    const std::vector<Expr> indices = expressions(step * lanes + emit.variable(emit.ramp(DType::Int64, lanes), lanes));
    for (int e = 0; e < count; ++e) {
      emit.store(emit.buffer(0), e * kExtent + step * lanes, emit.splat(emit.evaluate(indices[e]), lanes));
    }
  });
  const auto kernel = load(std::move(emit).finish(1));
  std::vector<int64_t> actual(count * kExtent);
  run(kernel, {actual.data()}, {0});  // dividing by a size of zero does not trap
  for (const int64_t size : {1, 5}) {
    run(kernel, {actual.data()}, {size});
    std::vector<int64_t> expected;
    for (int e = 0; e < count; ++e) {
      for (int i = 0; i < kExtent; ++i) expected.push_back(ir::evaluate(expressions(i)[e], std::vector{size}));
    }
    CHECK(actual == expected);
  }
}

TEST_CASE("locals carry values through loops and branches, and scratch regions are apart") {
  Builder emit(std::vector{DType::Int64});
  const Expr n = Expr::symbol(0);
  const Expr task = emit.task(10);
  const std::array regions = {emit.scratch(DType::Int16, n), emit.scratch(DType::Int64, n)};
  emit.loop(n, [&](const Expr& i) {
    for (const auto& region : regions) emit.store(region, i, emit.cast(emit.evaluate(i), region.dtype));
  });
  const auto total = emit.local(emit.evaluate(0));
  emit.loop(n, [&](const Expr& i) {
    const auto accumulate = [&](Op op, ir::loop::Memory region) {
      emit.set(total, emit.apply(op, {emit.get(total), emit.cast(emit.load(region, i), DType::Int64)}));
    };
    emit.prefetch(regions[0], i * 1000000);
    emit.if_less(i, task, [&] { accumulate(Op::Sub, regions[0]); }, [&] { accumulate(Op::Add, regions[1]); });
  });
  emit.store(emit.buffer(0), 0, emit.get(total));
  const ir::loop::Function function = std::move(emit).finish(10);
  CHECK(ir::evaluate(function.scratch_bytes, std::vector<int64_t>{33}) == 128 + 320);

  const auto kernel = load(function);
  int64_t result = -1;
  run(kernel, {&result}, {33}, 4);
  CHECK(result == 32 * 33 / 2 - 2 * (1 + 2 + 3));
  run(kernel, {&result}, {0}, 4);
  CHECK(result == 0);
}

TEST_CASE("a failed check reports its first lane and ends the task") {
  const int lanes = GENERATE(1, 4, 64);
  Builder emit(std::vector{DType::Int64, DType::Int64});
  emit.loop(64 / lanes, [&](const Expr& i) {
    const Value index = emit.load(emit.buffer(0), i * lanes, lanes);
    const Value bound = emit.evaluate(Expr::symbol(0));
    emit.fail_if(emit.apply(Op::Le, {bound, index}), 7, index, bound);
  });
  emit.store(emit.buffer(1), 0, emit.evaluate(1));
  const auto kernel = load(std::move(emit).finish(1));
  std::vector<int64_t> indices(64);
  std::iota(indices.begin(), indices.end(), 0);
  indices[41] = 100;
  int64_t finished = 0;

  const runtime::Status status = run(kernel, {indices.data(), &finished}, {42});
  CHECK(std::tuple(status.check, status.value, status.bound, finished) == std::tuple(7, 100, 42, 0));
  CHECK(run(kernel, {indices.data(), &finished}, {101}).check == 0);
  CHECK(finished == 1);
}

TEST_CASE("an object is the same whichever thread compiles it, after whatever else, listed or not") {
  std::vector<ir::loop::Function> functions;
  std::vector<std::string> expected;
  for (const Op op : {Op::Exp, Op::Sin, Op::Neg, Op::Log}) {
    functions.push_back(pointwise_function(op, {DType::Float32, DType::Float32}, 8));
    cpu::Listing listing;
    expected.push_back(cpu::compile_to_object(functions.back(), cpu::host_machine(), &listing));
  }
  std::array<int, 4> matches{};
  std::vector<std::jthread> threads;
  for (size_t thread = 0; thread < matches.size(); ++thread) {
    threads.emplace_back([&, thread] {
      for (size_t turn = 0; turn < 8; ++turn) {
        const size_t which = (thread + turn) % functions.size();
        const std::string object = cpu::compile_to_object(functions[which]);
        matches[thread] += object == expected[which] && cpu::load_object(object).function != nullptr ? 1 : 0;
      }
    });
  }
  threads.clear();
  CHECK(matches == std::array{8, 8, 8, 8});
}

TEST_CASE("code is unmapped when its last owner goes") {
  auto kernel = load(pointwise_function(Op::Neg, {DType::Int32, DType::Int32}, 1));
  const auto page_size = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  auto* page = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(kernel.function) / page_size * page_size);
  const auto is_mapped = [&] { return msync(page, page_size, MS_ASYNC) == 0; };
  auto copy = kernel;
  kernel = {};
  CHECK(is_mapped());
  copy = {};
  CHECK_FALSE(is_mapped());
}

TEST_CASE("an object that cannot be linked is an error") {
  CHECK_THROWS_WITH(cpu::load_object("not an object"), ContainsSubstring("cannot load a kernel"));
  Builder emit(std::vector{DType::Float32});
  emit.store(emit.buffer(0), 0, emit.call("no_such_function", {emit.load(emit.buffer(0), 0)}));
  CHECK_THROWS_WITH(load(std::move(emit).finish(1)), ContainsSubstring("no_such_function"));
}

TEST_CASE("listings give the user's lines, and a file's name cannot add a line of its own") {
  Builder emit(std::vector{DType::Float32});
  emit.set_origin({"neg", "/home/me/my \"model\"\nnop.cpp", 41});
  emit.store(emit.buffer(0), 0, emit.apply(Op::Sqrt, {emit.load(emit.buffer(0), 0)}));
  cpu::Listing listing;
  cpu::compile_to_object(std::move(emit).finish(1), &listing);
  for (const std::string& text : {listing.llvm_ir, listing.assembly}) {
    CHECK_THAT(text, ContainsSubstring("my \"model\"?nop.cpp:41") && !ContainsSubstring("\nnop"));
  }
}

}  // namespace
}  // namespace hagane::codegen::testing
