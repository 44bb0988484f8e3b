// hagane_peak BYTES: what this machine can do at best, on all the CPUs of the affinity mask. It prints the float32
// operations per second of fused multiply-adds on registers, and the bytes per second of reading BYTES again and again.
#include <sched.h>

#include <algorithm>
#include <array>
#include <barrier>
#include <charconv>
#include <chrono>
#include <cstring>
#include <functional>
#include <iostream>
#include <span>
#include <thread>
#include <vector>

namespace {

constexpr int kRounds = 15;
/// Enough independent sums to hide the latency, and few enough for 16 registers.
constexpr int kSums = 12;
constexpr int64_t kSteps = 4'000'000;
constexpr int64_t kBytesPerRound = int64_t{256} << 20;

struct alignas(64) Block {
  std::array<float, 16 * kSums> values;
};

template <int kLanes>
struct Vectors {
  using Vector [[gnu::vector_size(kLanes * sizeof(float))]] = float;

  [[gnu::always_inline]] static void keep(const Vector* sums) {
    Vector total = {};
#pragma GCC unroll 16
    for (int i = 0; i < kSums; ++i) total += sums[i];
    asm volatile("" : : "m"(total));
  }

  /// Gives the operations that it did.
  [[gnu::always_inline]] static double multiply_add(float factor) {
    Vector sums[kSums];
#pragma GCC unroll 16
    for (int i = 0; i < kSums; ++i) sums[i] = Vector{} + factor * static_cast<float>(i);
    for (int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 16
      for (Vector& sum : sums) sum = sum * factor + factor;
    }
    keep(sums);
    return 2.0 * kLanes * kSums * kSteps;
  }

  [[gnu::always_inline]] static void read(std::span<const Block> blocks) {
    Vector sums[kSums] = {};
    for (const Block& block : blocks) {
#pragma GCC unroll 64
      for (int i = 0; i < 16 * kSums / kLanes; ++i) {
        Vector next;
        std::memcpy(&next, &block.values[i * kLanes], sizeof(next));
        sums[i % kSums] += next;
      }
    }
    keep(sums);
  }
};

struct Loops {
  double (*multiply_add)(float factor);
  void (*read)(std::span<const Block> blocks);
};

#ifdef __x86_64__
[[gnu::target("avx512f")]] double multiply_add_512(float factor) { return Vectors<16>::multiply_add(factor); }
[[gnu::target("avx512f")]] void read_512(std::span<const Block> blocks) { Vectors<16>::read(blocks); }
[[gnu::target("avx,fma")]] double multiply_add_256(float factor) { return Vectors<8>::multiply_add(factor); }
[[gnu::target("avx,fma")]] void read_256(std::span<const Block> blocks) { Vectors<8>::read(blocks); }
#endif

Loops widest_loops() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return {multiply_add_512, read_512};
  if (__builtin_cpu_supports("fma")) return {multiply_add_256, read_256};
#endif
  return {Vectors<4>::multiply_add, Vectors<4>::read};
}

/// The highest rate, over several rounds, of all threads together. `work` gives how much one thread did in a round.
double best_rate(int threads, const std::function<double(int thread)>& work) {
  std::vector<double> amounts(threads);
  double best = 0;
  auto start = std::chrono::steady_clock::now();
  std::barrier end_of_round(threads, [&]() noexcept {
    const auto now = std::chrono::steady_clock::now();
    double total = 0;
    for (const double amount : amounts) total += amount;
    best = std::max(best, total / std::chrono::duration<double>(now - start).count());
    start = now;
  });
  std::vector<std::jthread> team;
  for (int thread = 0; thread < threads; ++thread) {
    team.emplace_back([&, thread] {
      for (int round = 0; round < kRounds; ++round) {
        amounts[thread] = work(thread);
        end_of_round.arrive_and_wait();
      }
    });
  }
  team.clear();
  return best;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view text = argc == 2 ? argv[1] : "";
  int64_t bytes = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), bytes).ptr != text.data() + text.size() || bytes <= 0) {
    std::cerr << "hagane_peak: give a positive number of bytes to read\n";
    return 2;
  }
  cpu_set_t mask;
  const int threads = sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask) : 1;
  const Loops loops = widest_loops();

  const size_t share = std::max<size_t>(bytes / threads / sizeof(Block), 1);
  Block ones;
  ones.values.fill(1);
  const std::vector<Block> blocks(share * threads, ones);
  const size_t passes = std::max<size_t>(kBytesPerRound / (share * sizeof(Block)), 1);
  const auto read = [&](int thread) {
    for (size_t pass = 0; pass < passes; ++pass) loops.read(std::span(blocks).subspan(thread * share, share));
    return static_cast<double>(passes * share * sizeof(Block));
  };
  const volatile float factor = 0.5F;  // which the compiler cannot know
  std::cout << best_rate(threads, [&](int) { return loops.multiply_add(factor); }) << ' ' << best_rate(threads, read)
            << '\n';
  return 0;
}
