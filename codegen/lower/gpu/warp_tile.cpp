#include "codegen/lower/gpu/warp_tile.h"

#include <algorithm>
#include <utility>

namespace hagane::codegen::gpu {
namespace {

using ir::Expr;
using ir::loop::Builder;
using ir::loop::kWarpThreads;
using ir::loop::Local;
using ir::loop::Value;
using Depth = SharedTile::Depth;

constexpr int kMostUnrolledProducts = 512;

/// `count` lanes of a vector, `stride` apart.
Value pick(Builder& emit, Value vector, int first, int count, int stride = 1) {
  std::vector<int> picks(count);
  for (int lane = 0; lane < count; ++lane) picks[lane] = first + lane * stride;
  return emit.shuffle(vector, vector, picks);
}

class OnTensorCores : public WarpTile {
 public:
  OnTensorCores(Builder& emit, int depth, DType factors, Side rows, Side columns)
      : emit_(emit),
        depth_(depth),
        factors_(factors),
        rows_(std::move(rows)),
        columns_(std::move(columns)),
        wide_(columns_.size / kFragmentColumns),
        sums_(rows_.size / kFragmentRows * wide_) {
    for (Local& sum : sums_) sum = emit.local(emit.constant({DType::Float32, 0}, 4));
  }

  void multiply(const SharedTile& left, const SharedTile& right, const Expr& step) override {
    std::vector<Value> sums;
    for (const Local sum : sums_) sums.push_back(emit_.get(sum));
    Fragments next = load(left, right, step);
    for (int done = fragment_depth(factors_); done <= depth_; done += fragment_depth(factors_)) {
      const Fragments current = done < depth_ ? std::exchange(next, load(left, right, step + done)) : next;
      for (size_t i = 0; i < sums.size(); ++i)
        sums[i] = emit_.multiply_matrices(factors_, current.left[i / wide_], current.right[i % wide_], sums[i]);
    }
    for (size_t i = 0; i < sums.size(); ++i) emit_.set(sums_[i], sums[i]);
  }

  void store(const SharedTile& results) override {
    const Expr lane = mod(emit_.thread(), kWarpThreads);
    for (int i = 0; i < std::ssize(sums_); ++i) {
      const Value sum = emit_.get(sums_[i]);
      const Expr row = rows_.first + i / wide_ * kFragmentRows + floor_div(lane, 4);
      const Expr column = columns_.first + i % wide_ * kFragmentColumns + mod(lane, 4) * 2;
      for (const int half : {0, 1})
        results.store(row + half * kFragmentRows / 2, column, pick(emit_, sum, 2 * half, 2));
    }
  }

 private:
  struct Fragments {
    std::vector<Value> left;
    std::vector<Value> right;
  };

  /// The tensor cores would cut a float32 off, which biases the sums.
  Value rounded(Value fragment) const {
    if (factors_ != DType::Float32) return fragment;
    return emit_.bitcast(emit_.call("to_tf32", {emit_.bitcast(fragment, DType::Float32)}), DType::Int32);
  }

  Fragments load(const SharedTile& left, const SharedTile& right, const Expr& step) const {
    Fragments fragments;
    for (int row = 0; row < rows_.size; row += kFragmentRows)
      fragments.left.push_back(rounded(left.left_fragment(rows_.depth, rows_.first + row, step)));
    for (int column = 0; column < columns_.size; column += 2 * kFragmentColumns) {
      for (const Value fragment : right.right_fragments(columns_.depth, columns_.first + column, step))
        fragments.right.push_back(rounded(fragment));
    }
    return fragments;
  }

  Builder& emit_;
  int depth_;
  DType factors_;
  Side rows_;
  Side columns_;
  int wide_;
  std::vector<Local> sums_;  // the fragments, row by row
};

/// The threads stand in a grid of 4 by 8, and each adds up the outer products of its own rows and columns.
class OnMultipliers : public WarpTile {
 public:
  OnMultipliers(Builder& emit, int depth, DType dtype, const Side& rows, const Side& columns)
      : emit_(emit), depth_(depth), piece_(ir::loop::kWidestAccess / element_size(dtype)) {
    const int wide = columns.size >= rows.size ? 8 : 4;
    const Expr lane = mod(emit.thread(), kWarpThreads);
    rows_ = share(rows, floor_div(lane, wide), kWarpThreads / wide);
    columns_ = share(columns, mod(lane, wide), wide);
    sums_.resize(rows_.count);
    for (Local& sum : sums_) sum = emit.local(emit.constant({dtype, 0}, columns_.count));
  }

  void multiply(const SharedTile& left, const SharedTile& right, const Expr& step) override {
    const int unrolled = std::clamp(kMostUnrolledProducts / (rows_.count * columns_.count), piece_, depth_);
    emit_.loop(depth_ / unrolled, [&](const Expr& turn) {
      std::vector<Value> sums;
      for (const Local sum : sums_) sums.push_back(emit_.get(sum));
      for (int done = 0; done < unrolled; done += piece_) {
        const std::vector<Value> a = load(left, rows_, step + turn * unrolled + done);
        const std::vector<Value> b = load(right, columns_, step + turn * unrolled + done);
        for (int k = 0; k < piece_; ++k) {
          for (int row = 0; row < rows_.count; ++row)
            sums[row] = emit_.multiply_add(pick(emit_, a[k], row, 1), b[k], sums[row]);
        }
      }
      for (int row = 0; row < rows_.count; ++row) emit_.set(sums_[row], sums[row]);
    });
  }

  void store(const SharedTile& results) override {
    for (int row = 0; row < rows_.count; ++row) {
      const Value sum = emit_.get(sums_[row]);
      for (int column = 0; column < columns_.count; column += columns_.run)
        results.store(rows_.place(row), columns_.place(column), pick(emit_, sum, column, columns_.run));
    }
  }

 private:
  /// A thread's rows or columns. They come in runs that take turns with those of its neighbours.
  struct Share {
    Depth depth = Depth::AlongRows;
    Expr first = 0;
    int count = 0;
    int run = 1;
    int threads = 1;

    Expr place(int number) const { return first + number / run * run * threads + number % run; }
  };

  Share share(const Side& side, const Expr& thread, int threads) const {
    const int count = side.size / threads;
    const int run = side.depth == Depth::AlongRows ? 1 : std::min(count, piece_);
    return {side.depth, side.first + thread * run, count, run, threads};
  }

  /// For each step of a piece of the depth, the thread's share as a vector.
  std::vector<Value> load(const SharedTile& tile, const Share& share, const Expr& step) const {
    std::vector<Value> steps(piece_);
    std::vector<Value> parts(share.count / share.run);
    if (share.depth == Depth::AlongRows) {
      for (int i = 0; i < share.count; ++i) parts[i] = tile.load(share.place(i), step, piece_);
      const Value all = concatenate(emit_, parts);
      for (int k = 0; k < piece_; ++k) steps[k] = pick(emit_, all, k, share.count, piece_);
      return steps;
    }
    for (int k = 0; k < piece_; ++k) {
      for (int i = 0; i < std::ssize(parts); ++i) parts[i] = tile.load(step + k, share.place(i * share.run), share.run);
      steps[k] = concatenate(emit_, parts);
    }
    return steps;
  }

  Builder& emit_;
  int depth_;
  int piece_;
  Share rows_;
  Share columns_;
  std::vector<Local> sums_;  // a vector for each row
};

}  // namespace

std::unique_ptr<WarpTile> WarpTile::start(Builder& emit, const Tiling& tiling, DType factors, Side rows, Side columns) {
  if (!tiling.tensor_cores) return std::make_unique<OnMultipliers>(emit, tiling.slice_depth(), factors, rows, columns);
  return std::make_unique<OnTensorCores>(emit, tiling.slice_depth(), factors, std::move(rows), std::move(columns));
}

}  // namespace hagane::codegen::gpu
