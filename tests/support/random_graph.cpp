#include "tests/support/random_graph.h"

#include <array>

#include "ir/region.h"
#include "tests/support/value_pool.h"

namespace hagane::testing {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Op;
using ir::Region;
using ir::Shape;
using ir::Term;
using ir::Terms;
namespace attr = ir::attr;

/// How many times more multiplications a matmul may take than a value may have elements.
constexpr int64_t kMatmulWork = 60;

/// Each move builds one value from the pool, or gives a null Term if what it picked does not suit it.
class Generator {
 public:
  Generator(uint64_t seed, bool allow_large) : dice_(seed), pool_(dice_, allow_large) {}

  RandomGraph run() && {
    using Move = Term (Generator::*)();
    constexpr std::array<std::pair<Move, int>, 19> kWeights = {{
        {&Generator::unary, 8},    {&Generator::binary, 14},  {&Generator::choice, 3},      {&Generator::conversion, 3},
        {&Generator::source, 2},   {&Generator::reshaped, 4}, {&Generator::permuted, 4},    {&Generator::expanded, 2},
        {&Generator::sliced, 4},   {&Generator::window, 2},   {&Generator::overwritten, 5}, {&Generator::joined, 3},
        {&Generator::indexed, 6},  {&Generator::reduced, 9},  {&Generator::multiplied, 6},  {&Generator::composite, 5},
        {&Generator::attended, 1}, {&Generator::special, 2},  {&Generator::sequence, 5},
    }};
    std::vector<Move> moves;
    for (const auto& [move, weight] : kWeights) moves.insert(moves.end(), weight, move);
    for (int64_t left = dice_.between(3, 16); left > 0; --left) pool_.offer((this->*dice_.among(moves))());
    return std::move(pool_).finish();
  }

 private:
  Term number() {
    const Term x = pool_.pick();
    return x.dtype() == DType::Bool ? cast(x, dice_.among({DType::Int32, DType::UInt8, DType::Float32})) : x;
  }

  Term real() {
    const Term x = pool_.pick();
    return is_floating_point(x.dtype()) ? x : cast(x, pool_.float_dtype());
  }

  Term partner(const Term& x) {
    if (!dice_.one_in(4)) return pool_.like(x.type());
    return constant(x, {x.dtype(), dice_.among({0.0, -0.0, 1.0, -1.0, 2.0, 3.0, 0.5, -0.5, -2.0, 0.3, 7.0})},
                    x.shape());
  }

  Axes some_axes(const Term& x) {
    if (x.rank() > 0 && dice_.one_in(3)) return {x.rank() - 1};
    Axes axes = ir::axis_range(0, x.rank());
    std::erase_if(axes, [&](int64_t /*axis*/) { return dice_.one_in(2); });
    return axes.empty() ? ir::axis_range(0, x.rank()) : axes;
  }

  Axes some_order(size_t rank) {
    Axes axes = ir::axis_range(0, static_cast<int64_t>(rank));
    dice_.shuffle(axes);
    return axes;
  }

  Term unary() {
    const Term x = pool_.pick();
    if (x.dtype() == DType::Bool) return ~x;
    if (ir::is_integer(x.dtype())) return x.emit(dice_.among({Op::Neg, Op::Abs, Op::Not, Op::Relu}), {x});
    const Op op =
        dice_.among({Op::Neg, Op::Abs, Op::Floor, Op::Ceil, Op::Trunc, Op::Round, Op::Sqrt, Op::Exp, Op::Expm1, Op::Log,
                     Op::Log1p, Op::Tanh, Op::Erf, Op::Sigmoid, Op::Sin, Op::Cos, Op::Relu, Op::Detach, Op::Barrier});
    const bool wants_positive = op == Op::Sqrt || op == Op::Log || op == Op::Log1p;
    return x.emit(op, {wants_positive && !dice_.one_in(4) ? abs(x) + 0.25 : x});
  }

  Term special() {
    const Term x = real();
    const Op op = dice_.among({Op::Log2, Op::Log10, Op::Erfc, Op::Lgamma, Op::Atan, Op::Sinh, Op::Asinh});
    return x.emit(op, {dice_.one_in(2) ? abs(x) + 0.25 : x});
  }

  Op binary_op(DType dtype) {
    if (dtype == DType::Bool) return dice_.among({Op::And, Op::Or, Op::Xor, Op::Maximum, Op::Minimum, Op::Eq, Op::Lt});
    if (!dice_.one_in(3))
      return dice_.among({Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Mul, Op::Div, Op::Maximum, Op::Minimum});
    if (dice_.one_in(2)) return dice_.among({Op::Rem, Op::Pow, Op::FloorDivide, Op::Remainder, Op::Ne, Op::Le});
    if (is_floating_point(dtype)) return dice_.among({Op::Atan2, Op::Copysign, Op::Pow, Op::Hypot});
    return dice_.among({Op::And, Op::Or, Op::Xor, Op::Shl, Op::Shr, Op::Gcd});
  }

  Term binary() {
    Term a = pool_.pick();
    Term b = partner(a);
    if (dice_.one_in(3)) std::swap(a, b);
    const Op op = binary_op(a.dtype());
    const bool divides = op == Op::Div || op == Op::Rem || op == Op::FloorDivide || op == Op::Remainder;
    if (divides && (ir::is_integer(b.dtype()) || dice_.one_in(2))) b = where(equal(b, 0), 3, b);
    return a.emit(op, {a, b});
  }

  Term choice() {
    const Term x = pool_.pick();
    const Term other = partner(x);
    const Op test = dice_.among({Op::Eq, Op::Ne, Op::Lt, Op::Le});
    const Term condition = dice_.one_in(3) ? pool_.like({DType::Bool, x.shape()}) : x.emit(test, {x, partner(x)});
    return where(condition, x, other);
  }

  Term conversion() {
    const Term x = pool_.pick();
    const DType dtype = dice_.among(ir::kAllDTypes);
    const bool same_width =
        element_size(dtype) == element_size(x.dtype()) && dtype != DType::Bool && x.dtype() != DType::Bool;
    return x.emit(same_width && dice_.one_in(2) ? Op::Bitcast : Op::Cast, {x}, {attr::kDType(dtype)});
  }

  Term source() {
    const Term x = number();
    if (x.rank() > 0 && dice_.one_in(2)) return x + cast(iota(x, x.shape(), dice_.below(x.rank())), x.dtype());
    if (dice_.one_in(2)) return x * size_value(x, pool_.size(), x.dtype());
    const Terms key = {pool_.like({DType::Int64, {}}), pool_.like({DType::Int64, {}})};
    const Op op = dice_.among({Op::Uniform, Op::Uniform, Op::Normal});
    return x.emit(op, key, {attr::kDType(pool_.float_dtype()), attr::kShape(x.shape())});
  }

  /// Splits the sizes into factors and groups those anew.
  Term reshaped() {
    const Term x = pool_.pick();
    Shape factors;
    for (const Expr& size : x.shape()) {
      const int64_t part = dice_.among({2, 2, 3, 4});
      const std::optional<Expr> rest = divide_exactly(size, part);
      if (rest) factors.emplace_back(part);
      factors.push_back(rest.value_or(size));
    }
    if (dice_.one_in(4)) dice_.shuffle(factors);
    Shape shape;
    for (const Expr& factor : factors) {
      if (dice_.one_in(8)) shape.emplace_back(1);
      if (shape.empty() || dice_.one_in(2)) shape.emplace_back(1);
      shape.back() *= factor;
    }
    return shape.size() <= 6 ? reshape(x, shape) : Term();
  }

  Term permuted() {
    const Term x = pool_.pick();
    return permute(x, some_order(x.rank()));
  }

  Term expanded() {
    const Term x = pool_.pick();
    Shape shape = x.shape();
    shape.insert(shape.begin() + dice_.between(0, x.rank()), 1);
    const Term padded = reshape(x, shape);
    for (Expr& size : shape) size = size == 1 ? pool_.size() : size;
    return broadcast(padded, shape);
  }

  /// The attributes of a slice that stays within `extent`, whatever that turns out to be.
  ir::Attributes some_slice(int64_t axis, const Expr& extent) {
    const int64_t step = dice_.among({1, 1, 1, 1, 2, 3, -1, -2});
    const Expr skipped = dice_.one_in(5) ? floor_div(extent, 2) : min(extent, dice_.between(0, 2));
    const Expr available = ceil_div(extent - skipped, std::abs(step));
    const Expr size = dice_.one_in(3) ? min(available, pool_.size()) : available;
    return {attr::kAxis(axis), attr::kSize(size), attr::kStart(step > 0 ? skipped : extent - 1 - skipped),
            attr::kStep(step)};
  }

  Term sliced() {
    const Term x = pool_.pick();
    if (x.rank() == 0) return {};
    const int64_t axis = dice_.below(x.rank());
    return x.emit(Op::Slice, {x}, some_slice(axis, x.size(axis)));
  }

  /// A one-to-one region: slices, perhaps a diagonal, perhaps transposed.
  Region some_region(const Shape& shape) {
    Region region = Region::whole(shape);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (dice_.one_in(2)) region = region.sliced(some_slice(axis, shape[axis]));
    }
    if (shape.size() >= 2 && dice_.one_in(6)) {
      region.shape[0] = min(region.shape[0], region.shape.back());
      region.strides[0] += region.strides.back();
      region.shape.pop_back();
      region.strides.pop_back();
    }
    if (region.shape.size() >= 2 && dice_.one_in(4)) {
      std::swap(region.shape.front(), region.shape.back());
      std::swap(region.strides.front(), region.strides.back());
    }
    return region;
  }

  /// A strided view, which may read elements several times.
  Term window() {
    const Term x = pool_.pick();
    Region region = some_region(x.shape());
    if (!region.shape.empty() && dice_.one_in(3)) {
      const Expr width = dice_.between(2, 3);
      const bool slides = dice_.one_in(2);
      if (slides) region.shape.back() = max(region.shape.back() - width + 1, 0);
      region.strides.push_back(slides ? region.strides.back() : Expr(0));
      region.shape.push_back(width);
    }
    return strided(x, region.offset, region.shape, region.strides);
  }

  Term overwritten() {
    const Term base = dice_.one_in(2) ? pool_.pick_input() : pool_.pick();
    const auto [offset, shape, strides] = some_region(base.shape());
    Term patch = pool_.like({base.dtype(), shape});
    if (dice_.one_in(3)) {
      // The patch reads the base: the very elements that it replaces, or the same ones backwards.
      Term old = strided(base, offset, shape, strides);
      if (!shape.empty() && dice_.one_in(2)) old = slice(old, 0, shape[0] - 1, shape[0], -1);
      patch = old.emit(base.dtype() == DType::Bool ? Op::Xor : Op::Add, {old, patch});
    }
    const Term written = overwrite(base, patch, offset, strides);
    if (!dice_.one_in(6)) return written;
    pool_.offer(written);
    return strided(written, offset, shape, strides);
  }

  Term joined() {
    const Term x = pool_.pick();
    if (x.rank() == 0) return {};
    const int64_t axis = dice_.below(x.rank());
    Terms parts = {x};
    for (int64_t more = dice_.between(1, 3); more > 0; --more) {
      ir::TensorType type = x.type();
      if (dice_.one_in(2)) type.shape[axis] = pool_.size();
      if (pool_.fits(type.shape)) parts.push_back(pool_.like(type));
    }
    dice_.shuffle(parts);
    return concat(parts, axis);
  }

  /// Indices into an axis of size `extent`.
  Term some_index(const Term& beside, const Shape& shape, const Expr& extent, bool wrap) {
    const DType dtype = dice_.one_in(3) ? DType::Int32 : DType::Int64;
    Shape varying = shape;
    for (Expr& size : varying) size = size != extent && dice_.one_in(2) ? 1 : size;
    // An axis that may be empty must have no indices worked out for it then.
    if (pool_.range(extent).low == 0) varying = shape;
    const Term raw = dice_.one_in(4) ? pool_.like({dtype, varying}) : pool_.new_input({dtype, varying});
    const Term limit = broadcast(size_value(beside, extent, dtype), varying);
    return broadcast(raw.emit(wrap ? Op::Rem : Op::Remainder, {raw, limit}), shape);
  }

  Term indexed() {
    const Term x = dice_.one_in(3) ? pool_.pick_input() : pool_.pick();
    if (x.rank() == 0) return {};
    Axes axes = some_order(x.rank());
    axes.resize(x.rank() > 1 && dice_.one_in(4) ? 2 : 1);
    Shape shape = x.shape();
    for (const int64_t axis : axes) {
      if (pool_.range(shape[axis]).low > 0) shape[axis] = pool_.size();
    }
    if (!pool_.fits(shape)) return {};

    const bool wrap = dice_.one_in(3);
    const bool gather = dice_.one_in(2);
    Terms operands = {x};
    if (!gather) operands.push_back(pool_.like({x.dtype(), shape}));
    for (const int64_t axis : axes) operands.push_back(some_index(x, shape, x.size(axis), wrap));
    if (gather) return x.emit(Op::Gather, operands, {attr::kAxes(axes), attr::kWrap(wrap)});
    if (dice_.one_in(3)) {
      const Op op =
          dice_.among({Op::ScatterMax, Op::ScatterMin, x.dtype() == DType::Bool ? Op::ScatterMax : Op::ScatterMul});
      return x.emit(op, operands, {attr::kAxes(axes), attr::kWrap(wrap)});
    }
    const bool accumulate = x.dtype() != DType::Bool && dice_.one_in(2);
    return x.emit(Op::Scatter, operands, {attr::kAccumulate(accumulate), attr::kAxes(axes), attr::kWrap(wrap)});
  }

  /// A scan or a sort, and often the elements at the positions that it finds.
  Term sequence() {
    const Term x = number();
    if (x.rank() == 0) return {};
    const int64_t axis = dice_.below(x.rank());
    if (dice_.one_in(5)) return scan(partner(x), x, axis);
    if (dice_.one_in(2)) return x.emit(dice_.among({Op::CumSum, Op::CumSum, Op::CumProd}), {x}, {attr::kAxis(axis)});
    const Expr kept = dice_.one_in(2) ? x.size(axis) : min(x.size(axis), pool_.size());
    const bool sorts = dice_.one_in(2);
    const Term places =
        sorts ? x.emit(Op::Argsort, {x}, {attr::kAxis(axis), attr::kDescending(dice_.one_in(2)), attr::kSize(kept)})
              : x.emit(dice_.among({Op::CumArgmax, Op::CumArgmin}), {x}, {attr::kAxis(axis)});
    return dice_.one_in(3) ? places : x.emit(Op::Gather, {x, places}, {attr::kAxes({axis}), attr::kWrap(false)});
  }

  Term reduce(const Term& x, const Axes& axes, bool positions) {
    Op op = dice_.among({Op::Sum, Op::Sum, Op::Sum, Op::Sum, Op::Prod, Op::Amax, Op::Amax, Op::Amin});
    if (x.dtype() == DType::Bool) op = dice_.among({Op::Amax, Op::Amin});
    if (positions && dice_.one_in(6)) op = dice_.among({Op::Argmax, Op::Argmin});
    return x.emit(op, {x}, {attr::kAxes(axes)});
  }

  /// One reduction, or stages in which each is used by the next, mostly over the same axes.
  Term reduced() {
    Term x = pool_.pick();
    Axes axes = some_axes(x);
    for (int64_t stages = dice_.among({0, 0, 1, 2}); stages > 0 && x.dtype() != DType::Bool; --stages) {
      const Term statistic = reduce(x, axes, false);
      x = pointwise(dice_.among({Op::Sub, Op::Add, Op::Mul, Op::Minimum}), x, statistic);
      pool_.offer(dice_.one_in(2) ? x : statistic);
      if (dice_.one_in(4)) axes = some_axes(x);
    }
    return reduce(x, axes, true);
  }

  Term multiplied() {
    Term a = dice_.one_in(6) ? number() : real();
    if (a.rank() < 2) a = reshape(a, {1, ir::element_count(a.shape())});
    if (dice_.one_in(3)) a = transpose(a);
    Shape right = a.shape();
    right.end()[-2] = a.size(-1);
    right.back() = pool_.size();
    Shape work = a.shape();
    work.push_back(right.back());
    Shape result = a.shape();
    result.back() = right.back();
    if (!pool_.fits(right) || !pool_.fits(result) || !pool_.fits(work, kMatmulWork)) return {};

    const Term b = pool_.like({a.dtype(), right});
    const Term product = dice_.one_in(3) ? matmul(transpose(b), transpose(a)) : matmul(a, b);
    return dice_.one_in(2) ? product : product + pool_.like({a.dtype(), {product.size(-1)}});
  }

  Term activation(const Term& x) {
    switch (dice_.below(5)) {
      case 0: return x.emit(Op::Gelu, {x}, {attr::kApproximate(dice_.one_in(2))});
      case 1: return x.emit(Op::Silu, {x});
      case 2: return x.emit(Op::Elu, {x}, {attr::kAlpha(1.5)});
      case 3: return x.emit(Op::LeakyRelu, {x}, {attr::kAlpha(0.125)});
      default: return x.emit(Op::Softplus, {x}, {attr::kBeta(2), attr::kThreshold(5)});
    }
  }

  Term norm(const Term& x, int64_t axis) {
    const ir::TensorType parameter = {x.dtype(), Shape(x.shape().begin() + axis, x.shape().end())};
    Terms operands = {x, pool_.like(parameter)};
    const Op op = dice_.among({Op::LayerNorm, Op::LayerNorm, Op::RmsNorm});
    if (op == Op::LayerNorm) operands.push_back(pool_.like(parameter));
    return x.emit(op, operands, {attr::kAxis(axis), attr::kEpsilon(1e-2)});
  }

  Term loss(const Term& x) {
    if (x.rank() != 2 || pool_.range(x.size(1)).low == 0) return {};
    const Term target = cast(some_index(x, {x.size(0)}, x.size(1), false), DType::Int64);
    return x.emit(dice_.among({Op::CrossEntropy, Op::NllLoss}), {x, target}, {attr::kIgnoreIndex(1)});
  }

  Term composite() {
    const Term x = real();
    if (x.rank() == 0 || dice_.one_in(3)) return activation(x);
    const int64_t axis = dice_.one_in(2) ? x.rank() - 1 : dice_.below(x.rank());
    switch (dice_.below(5)) {
      case 0: return x.emit(dice_.among({Op::Softmax, Op::LogSoftmax}), {x}, {attr::kAxis(axis)});
      case 1: {
        const Op op = dice_.among({Op::Mean, Op::LogSumExp});
        return x.emit(op, {x}, {attr::kAxes(some_axes(x))});
      }
      case 2: return x.emit(Op::Variance, {x}, {attr::kAxes(some_axes(x)), attr::kCorrection(1)});
      case 3: return norm(x, axis);
      default: return loss(x);
    }
  }

  Term attended() {
    const Term q = real();
    if (q.rank() < 2) return {};
    ir::TensorType keys = q.type();
    if (dice_.one_in(2)) keys.shape.end()[-2] = pool_.size();
    ir::TensorType scores = q.type();
    scores.shape.back() = keys.shape.end()[-2];
    Shape work = scores.shape;
    work.push_back(q.size(-1));
    if (!pool_.fits(keys.shape) || !pool_.fits(scores.shape) || !pool_.fits(work, kMatmulWork)) return {};

    Terms operands = {q, pool_.like(keys), pool_.like(keys), constant(q, {DType::Float32, 0.25}, {})};
    if (dice_.one_in(3)) operands.push_back(pool_.like(scores));
    return q.emit(Op::Attention, operands, {attr::kCausal(dice_.one_in(2))});
  }

  Dice dice_;
  ValuePool pool_;
};

}  // namespace

RandomGraph random_graph(uint64_t seed, bool allow_large) { return Generator(seed, allow_large).run(); }

}  // namespace hagane::testing
