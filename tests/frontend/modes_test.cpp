#include <hagane/hagane.h>
#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "tests/catch.h"
#include "tests/support/temporary_folder.h"

namespace {

std::atomic<int64_t> heap_allocations = 0;

}  // namespace

#ifdef __SANITIZE_ADDRESS__
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): the sanitizer calls it by that name.
extern "C" void __sanitizer_malloc_hook(const volatile void* /*block*/, size_t /*bytes*/) { ++heap_allocations; }
#else
// These two are all that the library allocates with.
void* operator new(size_t bytes) {
  ++heap_allocations;
  if (void* const block = std::malloc(bytes > 0 ? bytes : 1)) return block;
  throw std::bad_alloc();
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
extern "C" void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  ++heap_allocations;
  return memalign(alignment, bytes);
}
#endif

namespace hagane {
namespace {

/// On any thread, over many calls that follow a few.
int64_t steady_allocations(const std::function<void()>& call) {
  const int64_t at_start = heap_allocations;
  for (int i = 0; i < 4; ++i) call();
  const int64_t before = heap_allocations;
  for (int i = 0; i < 20; ++i) call();
  const int64_t steady = heap_allocations - before;
  REQUIRE(before > at_start);
  return steady;
}

TEST_CASE("under reduce-overhead a steady call allocates nothing") {
  const CompileOptions options = {.mode = Mode::ReduceOverhead, .fullgraph = true};
  const Tensor small = randn({5, 64});
  const Tensor large = randn({900, 64});

  SECTION("several results, views, scalars and random numbers") {
    const auto f =
        compile([](Tensor x, Scalar scale) { return std::tuple(softmax(x * scale, -1).t(), (x + rand_like(x)).sum()); },
                options);
    CHECK(steady_allocations([&] { f(large, 0.5); }) == 0);
  }
  SECTION("dynamic sizes that come round again") {
    const auto f = compile([](Tensor x) { return matmul(x, x.t()).sum(1); }, options);
    CHECK(steady_allocations([&] {
            f(small);
            f(large);
          }) == 0);
  }
  SECTION("a whole training step") {
    nn::Sequential model(nn::Linear(64, 16), nn::Tanh(), nn::Linear(16, 64));
    optim::AdamW optimizer(model.parameters(), {.lr = 0.01});
    const auto step = compile(
        [&](Tensor x) {
          optimizer.zero_grad();
          const Tensor loss = mse_loss(model(x), x);
          loss.backward();
          optimizer.step();
          return loss.detach();
        },
        options);
    CHECK(steady_allocations([&] { step(large); }) == 0);
  }
}

TEST_CASE("max-autotune leaves the user's tensors and the random state as the default mode does") {
  const testing::TemporaryFolder folder;
  const auto outcome = [](const CompileOptions& options) {
    manual_seed(3);
    Tensor total = zeros({700});
    const Tensor w = randn({700}).requires_grad_();
    const auto f = compile(
        [&](Tensor x) {
          total.add_(rand_like(x));
          return x * x;
        },
        options);
    f(w).sum().backward();
    return cat({total, w.detach(), w.grad(), rand({5})}).to_vector<float>();
  };
  CHECK(outcome({.mode = Mode::MaxAutotune, .tuning_file = folder / "file", .tuning_seconds = 0.3}) == outcome({}));
  CHECK_THAT(testing::contents_of(folder / "file"), ContainsSubstring("\"machine\""));
}

TEST_CASE("a budget that makes no sense is refused at once") {
  const auto identity = [](Tensor x) { return x; };
  CHECK_THROWS_WITH(compile(identity, {.mode = Mode::MaxAutotune, .tuning_seconds = -1}),
                    ContainsSubstring("tuning_seconds must be positive and finite") && ContainsSubstring("modes_test"));
  CHECK_THROWS_WITH(compile(identity, {.tuning_seconds = 5}), ContainsSubstring("only the mode max-autotune tunes"));
}

}  // namespace
}  // namespace hagane
