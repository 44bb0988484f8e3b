#include "tests/support/random_images.h"

#include <array>

#include "ir/rewrite.h"
#include "ir/term.h"
#include "tests/support/dice.h"

namespace hagane::testing {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Op;
using ir::Shape;
using ir::Term;
using ir::Terms;
namespace attr = ir::attr;

constexpr std::array kOps = {Op::Convolution,     Op::ConvolutionTranspose, Op::MaxPool,      Op::AvgPool,
                             Op::AdaptiveMaxPool, Op::AdaptiveAvgPool,      Op::BatchNorm,    Op::BatchNormEval,
                             Op::GroupNorm,       Op::ResizeNearest,        Op::ResizeLinear, Op::ResizeCubic};

constexpr int64_t kMostElements = 6'000;
constexpr int64_t kMostElementsIfTiny = 100;

class Generator {
 public:
  Generator(uint64_t seed, const ImageGraphOptions& options)
      : dice_(seed),
        options_(options),
        dtype_(
            options.dtype.value_or(dice_.one_in(4) ? dice_.among({DType::Float64, DType::BFloat16}) : DType::Float32)),
        rank_(dice_.among({1, 2, 2, 2, 3})) {}

  /// Nothing if the sizes that it drew do not fit.
  std::optional<RandomGraph> run() && {
    Term x = first_image();
    for (int64_t left = options_.only ? 1 : dice_.between(1, 3); left > 0; --left) {
      const Term y = apply(options_.only.value_or(dice_.one_in(3) ? Op::Convolution : dice_.among(kOps)), x);
      if (!y || !fits(x.shape()) || !fits(y.shape())) return std::nullopt;
      for (int result = left == 1 ? 0 : 1; result < std::ssize(y.producer().types); ++result) {
        if (options_.only || result == 0 || dice_.one_in(4)) output(y.result(result));
      }
      const Term active = dice_.one_in(2) ? y.emit(Op::Relu, {y}) : y;
      if (left > 1) x = x.shape() == y.shape() && dice_.one_in(2) ? active + x : active;
    }
    return RandomGraph{remove_dead_nodes(graph_), runs_};
  }

 private:
  Term input(const Shape& shape) {
    return {graph_, graph_.add_input(fmt::format("x{}", graph_.inputs().size()), {dtype_, shape})};
  }

  void output(const Term& y) { graph_.outputs.push_back({fmt::format("y{}", graph_.outputs.size()), y.value()}); }

  int64_t channels() { return options_.tiny || !dice_.one_in(3) ? dice_.between(1, 4) : dice_.among({6, 8, 16, 19}); }

  Term first_image() {
    const bool symbolic = dice_.one_in(3);
    runs_.resize(symbolic ? 3 : 1);
    const auto size = [&](int64_t least, int64_t most) -> Expr {
      if (!symbolic || dice_.one_in(3)) return dice_.between(least, most);
      for (ir::Sizes& run : runs_) run.push_back(dice_.between(least, most));
      graph_.symbols.push_back({fmt::format("s{}", graph_.symbols.size()), runs_[0].back()});
      return Expr::symbol(static_cast<int>(graph_.symbols.size()) - 1);
    };
    Shape shape = {size(1, 3), channels()};
    for (int axis = 0; axis < rank_; ++axis) shape.push_back(size(1, (options_.tiny ? 12 : 30) / rank_));
    return input(shape);
  }

  bool fits(const Shape& shape) const {
    return std::ranges::all_of(runs_, [&](const ir::Sizes& run) {
      return std::ranges::min(evaluate(shape, run)) > 0 &&
             evaluate(ir::element_count(shape), run) <= (options_.tiny ? kMostElementsIfTiny : kMostElements);
    });
  }

  Axes setting(std::initializer_list<int64_t> choices) {
    Axes values(rank_, dice_.among(choices));
    if (dice_.one_in(2)) std::ranges::generate(values, [&] { return dice_.among(choices); });
    return values;
  }

  int64_t groups_of(const Term& x) {
    const int64_t all = x.size(1).constant();
    return dice_.among({int64_t{1}, int64_t{1}, all, all % 2 == 0 ? int64_t{2} : 1});
  }

  Term convolved(Op op, const Term& x) {
    const Axes window = setting({1, 2, 3, 3, 4});
    const Axes stride = setting({1, 1, 1, 2, 2, 3});
    const Axes padding = setting({0, 0, 1, 1, 2});
    const Axes dilation = setting({1, 1, 1, 1, 2, 3});
    const int64_t groups = groups_of(x);
    const int64_t width = groups > 1 ? dice_.among({1, 1, 2, 3}) : channels();
    Shape weight =
        op == Op::Convolution ? Shape{groups * width, x.size(1).constant() / groups} : Shape{x.size(1), width};
    weight.insert(weight.end(), window.begin(), window.end());

    std::vector settings = {attr::kDilation(dilation), attr::kGroups(groups), attr::kPadding(padding),
                            attr::kStride(stride)};
    Shape sizes;
    for (int axis = 0; axis < rank_; ++axis) {
      const int64_t reach = (window[axis] - 1) * dilation[axis] - 2 * padding[axis];
      const int64_t extra = dice_.below(std::max(stride[axis], dilation[axis]));
      sizes.push_back(op == Op::Convolution ? x.size(axis + 2) - reach
                                            : (x.size(axis + 2) - 1) * stride[axis] + reach + 1 + extra);
    }
    if (!fits(sizes) || !fits(weight)) return {};
    if (op == Op::ConvolutionTranspose) settings.push_back(attr::kShape(sizes));
    Terms operands = {x, input(weight)};
    if (dice_.one_in(2)) operands.push_back(input({groups * width}));
    return x.emit(op, operands, ir::Attributes(settings));
  }

  Term pooled(Op op, const Term& x) {
    const Axes window = setting({1, 2, 2, 3, 3, 4});
    const Axes dilation = op == Op::MaxPool ? setting({1, 1, 1, 2}) : Axes(rank_, 1);
    Axes padding = setting({0, 0, 1, 2});
    for (int axis = 0; axis < rank_; ++axis) {
      padding[axis] = dilation[axis] > 1 ? 0 : std::min(padding[axis], window[axis] / 2);
      if (!fits({x.size(axis + 2) + 2 * padding[axis] - (window[axis] - 1) * dilation[axis]})) return {};
    }
    std::vector settings = {attr::kCeilMode(dice_.one_in(3)), attr::kPadding(padding), attr::kWindow(window),
                            attr::kStride(dice_.one_in(3) ? window : setting({1, 2, 2, 3}))};
    if (op == Op::MaxPool) {
      settings.push_back(attr::kDilation(dilation));
    } else {
      settings.push_back(attr::kCountIncludePad(dice_.one_in(2)));
      settings.push_back(attr::kDivisor(dice_.among({0, 0, 0, 3})));
    }
    return x.emit(op, {x}, ir::Attributes(settings));
  }

  Term normalized(Op op, const Term& x) {
    Terms operands = {x, input({x.size(1)}), input({x.size(1)})};
    if (op == Op::GroupNorm) return x.emit(op, operands, {attr::kEpsilon(0.1), attr::kGroups(groups_of(x))});
    if (op == Op::BatchNorm && !fits({ir::element_count(Shape(x.shape().begin() + 2, x.shape().end())) - 1})) return {};
    if (op == Op::BatchNormEval) operands.insert(operands.end(), {input({x.size(1)}), input({x.size(1)})});
    // Any variance that is drawn stays positive with this.
    return x.emit(op, operands, {attr::kEpsilon(op == Op::BatchNorm ? 0.1 : 3)});
  }

  Term resized(Op op, const Term& x) {
    const int64_t axis = 2 + dice_.below(rank_);
    const int64_t halves = dice_.among({1, 3, 4, 4, 6});
    const bool scaled = dice_.one_in(2);
    const Expr size = scaled || dice_.one_in(2) ? floor_div(x.size(axis) * halves, 2) : dice_.between(1, 9);
    if (!fits({size})) return {};
    return x.emit(op, {x},
                  {(op == Op::ResizeNearest ? attr::kCentred : attr::kAlignCorners)(dice_.one_in(2)), attr::kAxis(axis),
                   attr::kScale(scaled ? static_cast<double>(halves) / 2 : 0), attr::kSize(size)});
  }

  Term apply(Op op, const Term& x) {
    switch (op) {
      case Op::Convolution:
      case Op::ConvolutionTranspose: return convolved(op, x);
      case Op::MaxPool:
      case Op::AvgPool: return pooled(op, x);
      case Op::AdaptiveMaxPool:
      case Op::AdaptiveAvgPool: {
        const Axes counts = setting({1, 1, 2, 3, 5});
        return x.emit(op, {x}, {attr::kShape(Shape(counts.begin(), counts.end()))});
      }
      case Op::BatchNorm:
      case Op::BatchNormEval:
      case Op::GroupNorm: return normalized(op, x);
      default: return resized(op, x);
    }
  }

  Dice dice_;
  const ImageGraphOptions& options_;
  DType dtype_;
  int rank_;  // the number of spatial axes
  ir::Graph graph_;
  std::vector<ir::Sizes> runs_;
};

}  // namespace

std::span<const Op> image_ops() { return kOps; }

RandomGraph random_image_graph(uint64_t seed, const ImageGraphOptions& options) {
  Dice seeds(seed);
  while (true) {
    if (auto sample = Generator(seeds.bits(), options).run()) return std::move(*sample);
  }
}

}  // namespace hagane::testing
