#include "runtime/allocator.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include "tests/catch.h"

namespace hagane::runtime {
namespace {

TEST_CASE("allocations are aligned, and hold their bytes whatever is allocated and freed around them") {
  struct Block {
    Allocation memory;
    int64_t bytes = 0;
    std::byte fill{};
  };
  std::mt19937 random(1);
  std::vector<Block> blocks(64);
  for (int round = 0; round < 4000; ++round) {
    Block& block = blocks[random() % blocks.size()];
    REQUIRE(std::count(block.memory.data(), block.memory.data() + block.bytes, block.fill) == block.bytes);

    const int64_t bytes = random() % (int64_t{1} << (random() % 15));
    block = {Allocation(bytes), bytes, static_cast<std::byte>(round)};
    REQUIRE(block.memory.data() != nullptr);
    REQUIRE(reinterpret_cast<uintptr_t>(block.memory.data()) % 64 == 0);
    std::memset(block.memory.data(), static_cast<int>(block.fill), bytes);
  }
}

TEST_CASE("freed memory serves the next request of about its size") {
  const std::byte* const first = Allocation(1'000'000).data();
  const int64_t cached = cached_bytes();
  const Allocation second(1'000'100);
  CHECK(second.data() == first);
  CHECK(cached - cached_bytes() >= 1'000'100);
  CHECK(cached - cached_bytes() <= 1'250'000);
}

TEST_CASE("the cache is bounded, and gives up stale sizes before the one in use") {
  const std::byte* const in_use = Allocation(5000).data();
  for (int64_t bytes = kMaxCachedBytes / 16; bytes <= kMaxCachedBytes / 2; bytes += bytes / 4) {
    CHECK(Allocation(bytes).data() != nullptr);
    CHECK(cached_bytes() <= kMaxCachedBytes);
    CHECK(Allocation(5000).data() == in_use);
  }
}

TEST_CASE("borrowers that take turns share one block, whichever comes first") {
  // Whatever other tests have left in the cache is out of the way while these are held.
  std::vector<Allocation> held;
  while (cached_bytes() > 0) held.push_back(Allocation::borrow(0));

  for (const int64_t bytes : {100'000, 3'000'000, 20'000, 100'000, 5'000'000, 3'000'000})
    std::memset(Allocation::borrow(bytes).data(), 1, bytes);
  CHECK(cached_bytes() >= 5'000'000);
  CHECK(cached_bytes() <= 5'000'000 * 5 / 4);

  const Allocation first = Allocation::borrow(100'000);
  CHECK(cached_bytes() == 0);
  CHECK(Allocation::borrow(100'000).data() != first.data());
}

TEST_CASE("running out of memory is an error, after which allocation goes on") {
  const int64_t bytes = GENERATE(int64_t{1} << 47, INT64_MAX, int64_t{-1});
  CHECK_THROWS_AS(Allocation(bytes), Error);
  CHECK_THROWS_WITH(Allocation(bytes, {"zeros", "model.cpp", 7}),
                    fmt::format("zeros: out of memory: cannot allocate {} bytes (model.cpp:7)", bytes));
  CHECK(Allocation(100).data() != nullptr);
}

}  // namespace
}  // namespace hagane::runtime
