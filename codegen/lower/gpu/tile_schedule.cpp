// Chooses a Tiling: the one that a rough model of a multiprocessor takes to be the fastest.
#include "codegen/lower/gpu/tile_schedule.h"

#include <algorithm>
#include <cmath>

#include "codegen/lower/gpu/shared_tile.h"

namespace hagane::codegen::gpu {
namespace {

using ir::loop::kWarpThreads;
using ir::loop::kWidestAccess;

constexpr int kSmallestTile = 16;
constexpr int kLargestTile = 128;
constexpr int kMostRuns = 32;  // of one thread in a step. Each is unrolled, and has an address of its own
constexpr int kMostPieces = 128;
constexpr double kRegisters = 1 << 16;
constexpr double kSchedulers = 4;

// Times are in cycles.
constexpr double kLaunch = 3500;
constexpr double kMemoryLatency = 900;
constexpr double kBarrier = 80;
constexpr double kStep = 30;           // to count it, and to find its slots
constexpr double kBytesPerCycle = 36;  // from the L2 cache to one multiprocessor
constexpr double kMatrixProduct = 7;   // of a warp

class Chooser {
 public:
  Chooser(const ir::Kernel& kernel, const Product& product, Lowering& lowering)
      : product_(product),
        target_(lowering.target()),
        decider_(lowering.decider()),
        bytes_(element_size(product.staged)),
        sum_bytes_(std::max(bytes_, 4)),
        tensor_cores_(ir::is_half(product.staged) || (product.staged == DType::Float32 && target_.tf32)) {
    const auto typical = [&](const AxisList& axes) {
      return static_cast<double>(std::max<int64_t>(evaluate(count(kernel, axes), lowering.hints()), 1));
    };
    batches_ = typical(product.batch);
    m_ = typical(product.rows.axes);
    n_ = typical(product.columns.axes);
    k_ = typical(product.depth);
  }

  Tiling choose() && {
    for (int rows = kSmallestTile; rows <= kLargestTile; rows *= 2) {
      for (int columns = kSmallestTile; columns <= kLargestTile; columns *= 2) add_warps(rows, columns);
    }
    decide("tile_rows", [](const Tiling& tiling) { return tiling.rows; });
    decide("tile_columns", [](const Tiling& tiling) { return tiling.columns; });
    decide("tile_threads", [](const Tiling& tiling) { return tiling.threads(); });
    decide("slices", [](const Tiling& tiling) { return tiling.slices; });
    decide("pieces", [](const Tiling& tiling) { return tiling.pieces; });
    decide("tile_depth", [](const Tiling& tiling) { return tiling.depth; });
    decide("stages", [](const Tiling& tiling) { return tiling.stages; });
    return best();
  }

 private:
  struct Candidate {
    Tiling tiling;
    double cycles;
  };

  const Tiling& best() const { return std::ranges::min_element(candidates_, {}, &Candidate::cycles)->tiling; }

  /// Keeps the candidates that agree with the decision, so that later ones make the best of it.
  void decide(std::string_view name, int (*of)(const Tiling&)) {
    std::vector<int64_t> options;
    for (const Candidate& candidate : candidates_) options.push_back(of(candidate.tiling));
    const int64_t value = decider_.decide(name, of(best()), std::move(options));
    std::erase_if(candidates_, [&](const Candidate& candidate) { return of(candidate.tiling) != value; });
  }

  // What there is to choose from.

  /// Halves the warps' tiles again and again, with slices to make up four or eight warps.
  void add_warps(int rows, int columns) {
    Tiling tiling = {
        .rows = rows, .columns = columns, .warp_rows = rows, .warp_columns = columns, .tensor_cores = tensor_cores_};
    while (std::min(tiling.warp_rows, tiling.warp_columns) >= kSmallestTile) {
      for (const int warps : {4, 8}) {
        tiling.slices = warps / tiling.slice_warps();
        if (tiling.slices > 0 && sum_registers(tiling) <= (tensor_cores_ ? 128 : 64)) add_depths(tiling);
      }
      (tiling.warp_rows >= tiling.warp_columns ? tiling.warp_rows : tiling.warp_columns) /= 2;
    }
  }

  void add_depths(Tiling tiling) {
    for (const int slice_bytes : {32, 64, 128}) {
      tiling.depth = slice_bytes / bytes_ * tiling.slices;
      if (runs(tiling, product_.rows, tiling.rows) + runs(tiling, product_.columns, tiling.columns) > kMostRuns) break;
      for (tiling.stages = 2; tiling.stages <= (is_asynchronous() ? 4 : 2); ++tiling.stages) {
        if (shared_bytes(tiling) <= static_cast<double>(target_.shared_bytes) && registers(tiling) <= 240)
          add_pieces(tiling);
      }
    }
  }

  /// No piece is empty.
  void add_pieces(Tiling tiling) {
    const double steps = std::ceil(k_ / tiling.depth);
    for (int wanted = 1; wanted <= kMostPieces && wanted <= steps; wanted += std::max(wanted / 3, 1)) {
      if (wanted > 1 && tiles(tiling) * wanted > 4 * target_.multiprocessors) break;
      const auto pieces = static_cast<int>(std::ceil(steps / std::ceil(steps / wanted)));
      if (wanted > 1 && pieces == tiling.pieces) continue;
      tiling.pieces = pieces;
      candidates_.push_back({tiling, cycles(tiling)});
    }
  }

  // What a block needs.

  bool is_asynchronous() const { return product_.rows.is_copy || product_.columns.is_copy; }
  double tiles(const Tiling& tiling) const {
    return batches_ * std::ceil(m_ / tiling.rows) * std::ceil(n_ / tiling.columns);
  }
  int sum_registers(const Tiling& tiling) const {
    return tiling.warp_rows * tiling.warp_columns / kWarpThreads * sum_bytes_ / 4;
  }
  static double runs(const Tiling& tiling, const Factor& factor, int size) {
    return std::ceil(1.0 * size * tiling.depth / factor.lanes / tiling.threads());
  }
  double stage_bytes(const Tiling& tiling) const { return (tiling.rows + tiling.columns) * tiling.depth * bytes_; }
  double shared_bytes(const Tiling& tiling) const {
    return std::max<double>(tiling.stages * stage_bytes(tiling),
                            tiling.slices * tiling.rows * tiling.columns * sum_bytes_);
  }

  double registers(const Tiling& tiling) const {
    const auto feeding = [&](const Factor& factor, int size) {
      return runs(tiling, factor, size) * (factor.is_copy ? 2 : 2 + std::max(factor.lanes * bytes_ / 4, 1));
    };
    return 24 + sum_registers(tiling) + (tiling.warp_rows + tiling.warp_columns) / 2.0 +
           feeding(product_.rows, tiling.rows) + feeding(product_.columns, tiling.columns);
  }

  // How long it takes.

  /// The instructions with which a thread fetches its share of a step.
  double fetching(const Tiling& tiling, const Factor& factor, int size) const {
    const bool divides = !factor.along_depth && product_.depth.size() > 1;
    return runs(tiling, factor, size) *
           (4 + (factor.guards.empty() ? 0 : 10) + (divides ? 10 : 0) + (factor.is_copy ? 0 : 4));
  }

  /// The bytes of a step, if a run takes at least as long as half a cache line.
  double requested(const Tiling& tiling, const Factor& factor, int size) const {
    const int run = factor.along_depth ? tiling.depth : size;
    return 1.0 * size * tiling.depth / run * std::max(run * bytes_, 64);
  }

  double cycles(const Tiling& tiling) const {
    const double warps = 1.0 * tiling.threads() / kWarpThreads;
    const double products = 1.0 * tiling.warp_rows * tiling.warp_columns * tiling.slice_depth();
    const double read_bytes = (tiling.warp_rows + tiling.warp_columns) * tiling.slice_depth() * bytes_;
    const double reads = tensor_cores_ ? read_bytes / (kWarpThreads * kWidestAccess) : read_bytes / (6 * kWidestAccess);
    const double multiplying = tensor_cores_ ? products / (128 * fragment_depth(product_.staged)) * kMatrixProduct
                                             : products / kWarpThreads * bytes_ / 4 + reads;
    const double issuing = kStep + multiplying + fetching(tiling, product_.rows, tiling.rows) +
                           fetching(tiling, product_.columns, tiling.columns);
    const double banks = warps * reads * (tensor_cores_ ? 4 : 2.5) + stage_bytes(tiling) / 128;
    const double traffic =
        requested(tiling, product_.rows, tiling.rows) + requested(tiling, product_.columns, tiling.columns);
    const double busy = std::max({issuing * warps / kSchedulers, banks, traffic / kBytesPerCycle});
    const double alone = std::max(1.25 * busy + kBarrier, kMemoryLatency / (tiling.stages - 1));

    const double blocks = std::ceil(tiles(tiling) * tiling.pieces / target_.multiprocessors);
    const double fit = std::min(static_cast<double>(target_.shared_bytes) / shared_bytes(tiling),
                                kRegisters / registers(tiling) / tiling.threads());
    const double rounds = std::ceil(blocks / std::max(std::floor(fit), 1.0));
    const double steps = std::ceil(std::ceil(k_ / tiling.depth) / tiling.pieces);
    const double ending = tiling.rows * tiling.columns * (tiling.slices / 16.0 + sum_bytes_ / kBytesPerCycle);
    const double total = std::max(blocks * (steps * busy + ending), rounds * (steps * alone + ending + kMemoryLatency));
    if (tiling.pieces == 1) return total;
    return total + kLaunch + batches_ * m_ * n_ * tiling.pieces * sum_bytes_ / kBytesPerCycle / target_.multiprocessors;
  }

  const Product& product_;
  const Target& target_;
  Decider& decider_;
  int bytes_;
  int sum_bytes_;
  bool tensor_cores_;
  double batches_;
  double m_;
  double n_;
  double k_;
  std::vector<Candidate> candidates_;
};

}  // namespace

Tiling choose_tiling(const ir::Kernel& kernel, const Product& product, Lowering& lowering) {
  return Chooser(kernel, product, lowering).choose();
}

}  // namespace hagane::codegen::gpu
