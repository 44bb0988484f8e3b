// What kernels call in place of CUDA's built-in functions and PTX: see host_source.cpp. The layouts of fragments are
// those of the PTX manual, in which a lane is thread `lane % 4` of group `lane / 4`.

#include <cstring>

#include "tests/cuda/stand_in/accesses.h"
#include "tests/cuda/stand_in/failure.h"
#include "tests/cuda/stand_in/floats.h"
#include "tests/cuda/stand_in/grid.h"

namespace stand_in {
namespace {

using Lanes = std::span<void* const, kWarp>;

constexpr uint32_t kPoisonWord = 0x01010101U * kPoison;
/// Shared addresses start here, as they do after the kilobyte that the system reserves.
constexpr uint32_t kSharedBase = 1024;

std::byte* shared_at(uint32_t address) { return SharedMemory::data() + (int64_t{address} - kSharedBase); }

struct Shuffle {
  uint32_t value;
  int source;
  uint32_t result = kPoisonWord;
};

void shuffle(Lanes lanes) {
  for (void* const lane : lanes) {
    auto* const mine = static_cast<Shuffle*>(lane);
    if (mine != nullptr && lanes[mine->source] != nullptr)
      mine->result = static_cast<Shuffle*>(lanes[mine->source])->value;
  }
}

struct MatrixLoad {
  const std::byte* row;
  int count;
  bool transposed;
  uint32_t* registers;
};

/// Lane 8 m + r names row r of matrix m. A lane gets two neighbouring elements of its group's row, or of its column.
void load_matrices(Lanes lanes) {
  uint16_t rows[kWarp][8];
  std::memset(rows, kPoison, sizeof rows);
  for (int lane = 0; lane < kWarp; ++lane) {
    const auto* const load = static_cast<MatrixLoad*>(lanes[lane]);
    if (load != nullptr && lane < 8 * load->count) std::memcpy(rows[lane], load->row, sizeof rows[lane]);
  }
  for (int lane = 0; lane < kWarp; ++lane) {
    const auto* const load = static_cast<MatrixLoad*>(lanes[lane]);
    for (int matrix = 0; load != nullptr && matrix < load->count; ++matrix) {
      const auto element = [&](int along) -> uint32_t {
        return load->transposed ? rows[8 * matrix + along][lane / 4] : rows[8 * matrix + lane / 4][along];
      };
      load->registers[matrix] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
    }
  }
}

enum Factors { kF16, kBf16, kTf32 };

struct Product {
  const uint32_t* ab;  // four registers of A, and two of B
  float* c;
};

/// m16n8k16 of 16-bit factors, which come in pairs along k, or m16n8k8 of TF32 ones.
template <Factors factors>
void multiply(Lanes lanes) {
  constexpr int kPacked = factors == kTf32 ? 1 : 2;
  constexpr int kDepth = 8 * kPacked;
  float a[16][kDepth];
  float b[kDepth][8];
  for (int lane = 0; lane < kWarp; ++lane) {
    const auto* const product = static_cast<Product*>(lanes[lane]);
    for (int half = 0; half < kPacked; ++half) {
      const auto factor = [&](int index) {
        const uint32_t bits = product != nullptr ? product->ab[index] >> 16 * half : kPoisonWord;
        return factors == kTf32 ? truncated_to_tf32(bits) : factors == kF16 ? from_f16(bits) : from_bf16(bits);
      };
      const int k = lane % 4 * kPacked + half;
      for (int i = 0; i < 4; ++i) a[lane / 4 + i % 2 * 8][k + i / 2 * kDepth / 2] = factor(i);
      for (int i = 0; i < 2; ++i) b[k + i * kDepth / 2][lane / 4] = factor(4 + i);
    }
  }
  double sums[16][8] = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < kDepth; ++k) {
      for (int column = 0; column < 8; ++column) sums[row][column] += double{a[row][k]} * b[k][column];
    }
  }
  for (int lane = 0; lane < kWarp; ++lane) {
    const auto* const product = static_cast<Product*>(lanes[lane]);
    for (int i = 0; product != nullptr && i < 4; ++i) product->c[i] += sums[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  }
}

}  // namespace

STAND_IN_EXPORT uint32_t stand_in_thread() { return Grid::running().thread().index; }
STAND_IN_EXPORT uint32_t stand_in_block() { return Grid::running().block; }
STAND_IN_EXPORT uint32_t stand_in_threads() { return Grid::running().launch.threads; }
STAND_IN_EXPORT uint32_t stand_in_blocks() { return Grid::running().launch.blocks; }
STAND_IN_EXPORT void stand_in_barrier(int line) { Grid::running().wait_at_barrier(line); }

STAND_IN_EXPORT uint32_t stand_in_shared_address(const std::byte* address) {
  return address - SharedMemory::data() + kSharedBase;
}

STAND_IN_EXPORT uint32_t stand_in_shuffle(uint32_t mask, uint32_t value, int source) {
  require(mask == ~0U, Status::LaunchFailed, "the stand-in has only shuffles of whole warps");
  Shuffle operands = {value, source & (kWarp - 1)};
  Grid::running().execute_with_warp(shuffle, &operands);
  return operands.result;
}

STAND_IN_EXPORT void stand_in_load_matrices(uint32_t row, int count, bool transposed, uint32_t* registers) {
  Grid& grid = Grid::running();
  if (grid.thread().index % kWarp < 8 * count) check_access(Access::Read, shared_at(row), 16, 16);
  MatrixLoad operands = {shared_at(row), count, transposed, registers};
  grid.execute_with_warp(load_matrices, &operands);
}

STAND_IN_EXPORT void stand_in_multiply(int factors, const uint32_t* ab, float* c) {
  constexpr std::array<Collective, 3> kProducts = {multiply<kF16>, multiply<kBf16>, multiply<kTf32>};
  Product operands = {ab, c};
  Grid::running().execute_with_warp(kProducts.at(factors), &operands);
}

/// Reads some bytes now, and fills the rest with zeros. They arrive only when they are waited for.
STAND_IN_EXPORT void stand_in_copy(uint32_t to, const void* from, int bytes, int read) {
  require((bytes == 4 || bytes == 8 || bytes == 16) && read >= 0 && read <= bytes, Status::LaunchFailed,
          "cp.async cannot copy that many bytes");
  Grid& grid = Grid::running();
  Grid::Thread& thread = grid.thread();
  Copy copy = {thread.committed_groups, to - kSharedBase, bytes};
  if (read > 0) {
    require(check_access(Access::Read, from, read, bytes), Status::IllegalAddress, "cp.async reads only global memory");
    std::memcpy(copy.content.data(), from, read);
  }
  check_access(Access::Write, shared_at(to), bytes, bytes);
  std::memset(shared_at(to), kPoison, bytes);
  grid.shared.set_in_flight(copy.offset, bytes, true);
  thread.copies.push_back(copy);
}

STAND_IN_EXPORT void stand_in_await_earlier_kernels() { Grid::running().thread().is_early = false; }
STAND_IN_EXPORT void stand_in_commit() { ++Grid::running().thread().committed_groups; }

STAND_IN_EXPORT void stand_in_await(int groups_left) {
  Grid& grid = Grid::running();
  Grid::Thread& thread = grid.thread();
  while (!thread.copies.empty() && thread.copies.front().group < thread.committed_groups - groups_left) {
    const Copy& copy = thread.copies.front();
    grid.shared.set_in_flight(copy.offset, copy.bytes, false);
    grid.shared.note_write(thread.index, copy.offset, copy.bytes);
    std::memcpy(SharedMemory::data() + copy.offset, copy.content.data(), copy.bytes);
    thread.copies.pop_front();
  }
}

STAND_IN_EXPORT float stand_in_from_f16(uint16_t x) { return from_f16(x); }
STAND_IN_EXPORT uint16_t stand_in_to_f16(float x) { return to_f16(x); }
STAND_IN_EXPORT uint16_t stand_in_to_bf16(float x) { return to_bf16(x); }
STAND_IN_EXPORT uint32_t stand_in_to_tf32(float x) { return std::bit_cast<uint32_t>(to_tf32(x)); }
STAND_IN_EXPORT float stand_in_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

STAND_IN_EXPORT float stand_in_extreme(float a, float b, bool greater) {
  if (std::isnan(a) || std::isnan(b)) return NAN;
  const bool a_is_greater = a == b ? std::signbit(b) : a > b;
  return a_is_greater == greater ? a : b;
}

}  // namespace stand_in
