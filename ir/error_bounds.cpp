#include "ir/error_bounds.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "ir/call_bounds.h"
#include "ir/composites.h"
#include "ir/interpreter.h"
#include "ir/pointwise.h"
#include "ir/rewrite.h"

namespace hagane::ir {
namespace {

using Reals = std::vector<double>;
using Operands = std::span<const Bounded* const>;

constexpr double kMathUlps = 4;
/// Long sums are blocked, so no term takes part in more roundings than this.
constexpr double kMostRoundings = 512;
/// Where the gamma function of a positive number is least.
constexpr double kLowestGamma = 1.4616;
/// The radius of a zero that may have either sign.
constexpr double kEitherZero = std::numeric_limits<double>::denorm_min();

Reals elements_of(const Array& array) {
  Reals elements(array.count());
  for (int64_t i = 0; i < array.count(); ++i) elements[i] = array[i].real();
  return elements;
}

Array array_of(const Reals& elements, const Sizes& sizes) {
  Array array(DType::Float64, sizes);
  std::ranges::copy(std::as_bytes(std::span(elements)), array.bytes().begin());
  return array;
}

struct Format {
  double epsilon;
  double smallest;
  double largest;
};

Format format_of(DType dtype) {
  switch (dtype) {
    case DType::Float16: return {0x1p-10, 0x1p-24, 65504};
    case DType::BFloat16: return {0x1p-7, 0x1p-133, 0x1.fep127};
    case DType::Float32: return {0x1p-23, 0x1p-149, std::numeric_limits<float>::max()};
    default: return {0x1p-52, 0x1p-1074, std::numeric_limits<double>::max()};
  }
}

/// At least the distance from `value` to its neighbours.
double ulp(DType dtype, double value) { return format_of(dtype).epsilon * std::abs(value) + format_of(dtype).smallest; }

struct Element {
  Literal value;
  double radius;

  bool may_be_zero() const { return std::abs(value.real()) <= radius; }
};

/// Whether the op may jump, or peak, between the ends of its operands' ranges.
bool may_jump(Op op, DType result, const Element& a, const Element& b) {
  switch (op) {
    case Op::Eq:
    case Op::Ne: return std::abs(a.value.real() - b.value.real()) <= a.radius + b.radius;
    case Op::Cast: return result == DType::Bool ? a.may_be_zero() : is_integer(result) && a.radius > 1;
    case Op::Div: return b.radius > 0 && b.may_be_zero();
    case Op::Atan2: return a.may_be_zero();
    case Op::Pow: return a.may_be_zero() || (a.value.real() < 0 && b.radius > 0);
    case Op::Lgamma:
      return a.value.real() - a.radius <= 0 || std::abs(a.value.real() - kLowestGamma) <= a.radius + 1e-3;
    case Op::Hypot: return a.may_be_zero() || b.may_be_zero();
    case Op::Rem:
    case Op::Bitcast: return true;
    default: return false;
  }
}

/// Whether even exact operands leave the result open.
bool is_unspecified(Op op, double a, double b) {
  if (op == Op::Bitcast) return std::isnan(a);
  if (op == Op::Copysign) return std::isnan(b);
  // Small constant powers become roots and products, which treat the ends of the range differently.
  if (op == Op::Pow && std::abs(b) == 0.5) return a == 0 || std::isinf(a);
  return op == Op::Pow && b == -2 && (std::abs(a) > 1e18 || std::abs(a) < 1e-18);
}

/// Away from jumps an op is monotonic in each operand, so its extremes lie at the corners of their ranges.
double spread(Op op, std::span<const Element> operands, const Literal& centre) {
  unsigned inexact = 0;
  for (size_t k = 0; k < operands.size(); ++k) inexact |= operands[k].radius > 0 ? 1U << k : 0;
  if (inexact == 0) return 0;
  if (may_jump(op, centre.dtype(), operands.front(), operands.back())) return kUnknown;
  if (op == Op::Sin || op == Op::Cos) return operands[0].radius;

  double radius = 0;
  for (unsigned corner = 0; corner <= inexact; ++corner) {
    if ((corner & ~inexact) != 0) continue;
    std::array<Literal, 3> ends;
    for (size_t k = 0; k < operands.size(); ++k) {
      const auto& [value, reach] = operands[k];
      ends[k] = reach == 0 ? value : Literal(value.dtype(), value.real() + ((corner >> k & 1) != 0 ? reach : -reach));
    }
    const Literal end = *apply_pointwise(op, std::span(ends).first(operands.size()), centre.dtype());
    if (end == centre || (std::isnan(end.real()) && std::isnan(centre.real()))) continue;
    if (!is_floating_point(centre.dtype()) || !std::isfinite(end.real() - centre.real())) return kUnknown;
    radius = std::max({radius, std::abs(end.real() - centre.real()), kEitherZero});
  }
  return radius;
}

double pointwise_radius(Op op, std::span<const Element> operands, const Literal& result) {
  if (op == Op::Select && operands[0].radius == 0) return operands[operands[0].value.integer() != 0 ? 1 : 2].radius;
  if (std::ranges::count(operands, kUnknown, &Element::radius) > 0) return kUnknown;
  if (is_unspecified(op, operands.front().value.real(), operands.back().value.real())) return kUnknown;
  const double radius = spread(op, operands, result);
  const DType dtype = result.dtype();
  const bool approximate = info(op).kind == OpKind::Math && op != Op::Rem && is_floating_point(dtype);
  if (!approximate || !std::isfinite(result.real())) return radius;
  return radius + (is_half(dtype) ? 1 : kMathUlps) * ulp(dtype, std::abs(result.real()) + radius);
}

/// The greatest power of two that all finite elements are multiples of.
double quantum(const Array& x) {
  double least = kUnknown;
  for (const double element : elements_of(x)) {
    if (element == 0 || !std::isfinite(element)) continue;
    int exponent = 0;
    const auto digits = static_cast<uint64_t>(std::ldexp(std::frexp(std::abs(element), &exponent), 53));
    least = std::min(least, std::ldexp(1, exponent - 53 + std::countr_zero(digits)));
  }
  return std::isinf(least) ? 1 : least;
}

/// An infinity or a NaN counts as 1: it decides the result whatever the order.
Reals magnitudes(const Bounded& x) {
  Reals all = elements_of(x.value);
  for (double& element : all) element = std::isfinite(element) ? std::abs(element) : 1;
  return all;
}

/// How far each element is from 1, in powers of two.
Reals octaves(const Bounded& x) {
  Reals all = magnitudes(x);
  for (double& element : all) element = element > 0 ? std::abs(std::log2(element)) : 0;
  return all;
}

class Radii {
 public:
  Radii(const Node& node, Operands operands, std::span<const int64_t> symbols, const Array& result, bool on_gpu)
      : node_(node),
        x_(operands),
        symbols_(symbols),
        result_(result),
        exact_(std::ranges::all_of(operands, &Bounded::is_exact)),
        on_gpu_(on_gpu) {}

  Reals compute() const {
    if (is_pointwise(node_.op)) return pointwise();
    const bool rounds = is_floating_point(result_.dtype());
    if (rounds && node_.op == Op::Sum) return sum();
    if (rounds && node_.op == Op::Prod) return product();
    if (rounds && node_.op == Op::Matmul) return matmul();
    if (rounds && (node_.op == Op::Amax || node_.op == Op::Amin)) return extreme();
    if (rounds && on_gpu_ && is_scatter(node_.op) && std::ranges::all_of(x_.subspan(2), &Bounded::is_exact))
      return atomic();
    if (rounds && on_gpu_ && node_.op == Op::Scan && exact_) return regrouped();
    if (exact_) return everywhere(0);
    if (node_.op == Op::Matmul) return everywhere(kUnknown);
    if (info(node_.op).kind == OpKind::Reduction) return apply(Op::Amax, {x_[0]->radius});
    if (info(node_.op).kind == OpKind::Sequence) return node_.op == Op::Scan ? scanned() : everywhere(kUnknown);
    return node_.op == Op::Gather || is_scatter(node_.op) ? indexed() : moved();
  }

 private:
  Reals everywhere(double radius) const {
    Reals radii(result_.count(), radius);
    return radii;
  }

  /// The node as `op` on float64, with these in place of its first operands.
  Reals apply(Op op, const std::vector<Reals>& replacements) const {
    const Node node = {op, {}, node_.attributes, {{DType::Float64, node_.types[0].shape}}, {}};
    std::vector<Array> arrays;
    arrays.reserve(replacements.size());
    std::vector<const Array*> operands;
    for (size_t k = 0; k < x_.size(); ++k) {
      if (k < replacements.size()) arrays.push_back(array_of(replacements[k], x_[k]->value.sizes()));
      operands.push_back(k < replacements.size() ? &arrays.back() : &x_[k]->value);
    }
    return elements_of(interpret(node, operands, symbols_));
  }

  Reals pointwise() const {
    Reals radii(result_.count());
    std::vector<Element> elements(x_.size());
    for (int64_t i = 0; i < result_.count(); ++i) {
      for (size_t k = 0; k < x_.size(); ++k) elements[k] = {x_[k]->value[i], x_[k]->radius[i]};
      radii[i] = pointwise_radius(node_.op, elements, result_[i]);
    }
    return radii;
  }

  Reals moved() const {
    std::vector<Reals> radii;
    for (const Bounded* operand : x_) radii.push_back(operand->radius);
    return apply(node_.op, radii);
  }

  Reals indexed() const {
    const bool gather = node_.op == Op::Gather;
    if (!std::ranges::all_of(x_.subspan(gather ? 1 : 2), &Bounded::is_exact)) return everywhere(kUnknown);
    if (gather) return apply(Op::Gather, {x_[0]->radius});
    if (node_.op != Op::Scatter) {
      Reals radii = apply(Op::ScatterMax, {x_[0]->radius, x_[1]->radius});
      for (double& radius : radii) radius = radius > 0 && node_.op == Op::ScatterMul ? kUnknown : radius;
      return radii;
    }
    Reals radii = apply(Op::Scatter, {x_[0]->radius, x_[1]->radius});
    if (!node_.attributes[attr::kAccumulate]) return radii;
    const Reals total = apply(Op::Scatter, {magnitudes(*x_[0]), magnitudes(*x_[1])});
    const Reals terms = apply(Op::Scatter, {everywhere(0), Reals(x_[1]->value.count(), 1)});
    for (size_t i = 0; i < radii.size(); ++i) {
      if (radii[i] > 0) radii[i] += 2 * terms[i] * ulp(result_.dtype(), total[i] + radii[i]);
      if (radii[i] > 0 && total[i] + radii[i] > format_of(result_.dtype()).largest) radii[i] = kUnknown;
    }
    return radii;
  }

  /// What adds up where the scatter combines its terms.
  Reals gathered(const Reals& base, const Reals& source) const {
    const Attributes attributes = {attr::kAccumulate(true), attr::kAxes(node_.attributes[attr::kAxes]),
                                   attr::kWrap(node_.attributes[attr::kWrap])};
    const Node sum = {Op::Scatter, {}, attributes, node_.types, {}};
    return Radii(sum, x_, symbols_, result_, on_gpu_).apply(Op::Scatter, {base, source});
  }

  /// A scatter whose terms come in any order. Atomic sums of float32 take subnormals for zeros.
  Reals atomic() const {
    Reals radii = indexed();
    if (node_.op == Op::Scatter && !node_.attributes[attr::kAccumulate]) return radii;
    const DType dtype = result_.dtype();
    const Format format = format_of(dtype);
    const bool multiplies = node_.op == Op::ScatterMul;
    const auto sizes = multiplies ? octaves : magnitudes;
    const Reals totals = gathered(sizes(*x_[0]), sizes(*x_[1]));
    const Reals terms = gathered(everywhere(0), Reals(x_[1]->value.count(), 1));
    const double unit = std::min(quantum(x_[0]->value), quantum(x_[1]->value));
    const double flushed = dtype == DType::Float32 ? std::numeric_limits<float>::min() : 0;
    for (int64_t i = 0; i < result_.count(); ++i) {
      const double value = result_[i].real();
      if (terms[i] == 0) continue;
      if (multiplies) {
        const bool unsafe = totals[i] > std::log2(format.largest) - 2;
        radii[i] += unsafe ? kUnknown : std::abs(value) * std::expm1(terms[i] * format.epsilon);
      } else if (node_.op != Op::Scatter) {
        radii[i] += value == 0 ? kEitherZero : 0;
      } else if (totals[i] > format.largest / 2) {
        radii[i] = kUnknown;
      } else if (std::isfinite(value) && (totals[i] * format.epsilon > unit || unit < flushed)) {
        radii[i] += terms[i] * (ulp(dtype, totals[i]) + 2 * flushed);
      }
    }
    return radii;
  }

  /// A running sum may be added up as a tree.
  Reals regrouped() const {
    const Reals factors = elements_of(x_[0]->value);
    if (std::ranges::count(factors, 1) != std::ssize(factors)) return everywhere(0);
    const Reals totals = apply(Op::Scan, {factors, magnitudes(*x_[1])});
    const double unit = quantum(x_[1]->value);
    Reals radii = scanned();
    for (int64_t i = 0; i < result_.count(); ++i) {
      const bool representable = totals[i] * format_of(scan_dtype(result_.dtype())).epsilon <= unit;
      if (representable || std::isnan(result_[i].real())) radii[i] = 0;
    }
    return radii;
  }

  /// The order of a scan is fixed, so only the errors of its terms, and the roundings that they change, add up.
  Reals scanned() const {
    if (!x_[0]->is_exact()) return everywhere(kUnknown);
    const Reals factors = magnitudes(*x_[0]);
    Reals slack = apply(Op::Scan, {factors, magnitudes(*x_[1])});
    for (size_t i = 0; i < slack.size(); ++i)
      slack[i] = x_[1]->radius[i] + 4 * ulp(scan_dtype(result_.dtype()), slack[i] + x_[1]->radius[i]);
    Reals radii = apply(Op::Scan, {factors, slack});
    for (int64_t i = 0; i < result_.count(); ++i)
      radii[i] += ulp(result_.dtype(), std::abs(result_[i].real()) + radii[i]);
    return radii;
  }

  /// Adds the rounding of sums of `terms` multiples of `unit`, whose magnitudes add up to `totals`.
  Reals summed(Reals radii, const Reals& totals, int64_t terms, double unit) const {
    const DType wide = compute_dtype(result_.dtype());
    const Format format = format_of(wide);
    for (int64_t i = 0; i < result_.count(); ++i) {
      const double total = totals[i] + radii[i];
      const bool representable = radii[i] == 0 && total * format.epsilon <= unit && unit >= format.smallest;
      if (total > format.largest / 2) {
        radii[i] = kUnknown;
      } else if (!representable && (radii[i] > 0 || std::isfinite(result_[i].real()))) {
        radii[i] += std::min<double>(terms, kMostRoundings) * ulp(wide, total) +
                    ulp(result_.dtype(), std::abs(result_[i].real()) + radii[i]);
      }
    }
    return radii;
  }

  int64_t row_length() const { return x_[0]->value.count() / std::max<int64_t>(result_.count(), 1); }

  Reals sum() const {
    return summed(apply(Op::Sum, {x_[0]->radius}), apply(Op::Sum, {magnitudes(*x_[0])}), row_length(),
                  quantum(x_[0]->value));
  }

  Reals matmul() const {
    const Reals a = magnitudes(*x_[0]);
    Reals b = magnitudes(*x_[1]);
    const Reals totals = apply(Op::Matmul, {a, b});
    Reals radii = everywhere(0);
    if (!exact_) {
      std::ranges::transform(b, x_[1]->radius, b.begin(), std::plus());
      std::ranges::transform(apply(Op::Matmul, {x_[0]->radius, b}), apply(Op::Matmul, {a, x_[1]->radius}),
                             radii.begin(), std::plus());
    }
    return summed(radii, totals, x_[0]->value.sizes().back(), quantum(x_[0]->value) * quantum(x_[1]->value));
  }

  Reals product() const {
    Reals relative = x_[0]->radius;
    const Reals sizes = magnitudes(*x_[0]);
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (relative[i] > 0) relative[i] /= sizes[i];
    }
    Reals radii = apply(Op::Sum, {relative});
    const Reals range = apply(Op::Sum, {octaves(*x_[0])});
    const DType dtype = result_.dtype();
    const double rounding = static_cast<double>(row_length()) * format_of(compute_dtype(dtype)).epsilon;
    for (int64_t i = 0; i < result_.count(); ++i) {
      // In some order the partial products could overflow or vanish.
      const bool unsafe = range[i] > 100 || radii[i] > 0.5;
      const double value = result_[i].real();
      radii[i] = unsafe ? kUnknown : std::abs(value) * std::expm1(radii[i] + rounding) + 2 * ulp(dtype, value);
    }
    return radii;
  }

  Reals extreme() const {
    Reals radii = apply(Op::Amax, {x_[0]->radius});
    for (int64_t i = 0; i < result_.count(); ++i)
      radii[i] = std::max(radii[i], result_[i].real() == 0 ? kEitherZero : 0);
    return radii;
  }

  const Node& node_;
  Operands x_;
  std::span<const int64_t> symbols_;
  const Array& result_;
  bool exact_;
  bool on_gpu_;
};

Bounded interpret_node(const Node& node, Operands operands, std::span<const int64_t> symbols, bool on_gpu) {
  std::vector<const Array*> values;
  for (const Bounded* operand : operands) values.push_back(&operand->value);
  Bounded result = {interpret(node, values, symbols), {}};
  result.radius = Radii(node, operands, symbols, result.value, on_gpu).compute();

  // Only a finite float that is safe from overflow can be approximately known.
  const DType dtype = result.value.dtype();
  for (int64_t i = 0; i < result.value.count(); ++i) {
    double& radius = result.radius[i];
    const bool safe = is_floating_point(dtype) && std::abs(result.value[i].real()) + radius < format_of(dtype).largest;
    radius = radius <= 0 ? 0 : safe ? radius : kUnknown;
  }
  return result;
}

/// Allows for rounding to the digits of `dtype`: of every element, or only of those that are inexact already.
Bounded maybe_rounded(Bounded x, DType dtype, bool even_exact) {
  for (int64_t i = 0; i < x.value.count(); ++i) {
    const double size = std::abs(x.value[i].real());
    if (x.radius[i] > 0) {
      x.radius[i] += format_of(dtype).epsilon * (size + x.radius[i]) + 0x1p-24;
    } else if (even_exact && std::isfinite(size)) {
      x.radius[i] = format_of(dtype).epsilon * size;
    }
  }
  return x;
}

/// The origin of what an attention of 16-bit floats expands into is the name of their dtype, with this line.
constexpr int kInHalfAttention = -1;

Graph mark_half_attentions(const Graph& graph) {
  return rewrite(graph, [](Graph& target, Node node) {
    if (node.op == Op::Attention || node.op == Op::AttentionBackward || is_flash_attention(node.op)) {
      const DType dtype = target.type(node.operands[0]).dtype;
      if (is_half(dtype)) node.origin = {intern(to_string(dtype)), {}, kInHalfAttention};
    }
    return copy_node(target, std::move(node));
  });
}

/// Tensor cores take attention's weights and their gradients in 16 bits, and TF32 has the digits of float16.
Bounded interpret_matmul(const Node& node, Operands operands, std::span<const int64_t> symbols, Latitude latitude) {
  if (node.origin.line == kInHalfAttention) {
    const DType half = node.origin.op == to_string(DType::Float16) ? DType::Float16 : DType::BFloat16;
    const Bounded weights = maybe_rounded(*operands[0], half, false);
    return interpret_node(node, std::array{&weights, operands[1]}, symbols, latitude.gpu);
  }
  if (!latitude.tf32 || node.types[0].dtype != DType::Float32)
    return interpret_node(node, operands, symbols, latitude.gpu);
  const Bounded a = maybe_rounded(*operands[0], DType::Float16, true);
  const Bounded b = maybe_rounded(*operands[1], DType::Float16, true);
  return interpret_node(node, std::array{&a, &b}, symbols, latitude.gpu);
}

}  // namespace

Bounded Bounded::exactly(Array value) {
  Reals radius(value.count());
  return {std::move(value), std::move(radius)};
}

bool Bounded::is_exact() const { return std::ranges::count(radius, 0) == std::ssize(radius); }

bool Bounded::allows(int64_t position, const Literal& actual) const {
  const Literal expected = value[position];
  if (radius[position] == kUnknown || actual == expected) return true;
  if (std::isnan(expected.real())) return std::isnan(actual.real());
  return radius[position] > 0 && std::abs(actual.real() - expected.real()) <= radius[position];
}

Bounded bound_node(const Node& node, std::span<const Bounded* const> operands, std::span<const int64_t> symbols,
                   Latitude latitude) {
  if (node.op == Op::Invoke) return bound_invoke(node, operands, symbols, latitude);
  if (node.op == Op::Matmul) return interpret_matmul(node, operands, symbols, latitude);
  return interpret_node(node, operands, symbols, latitude.gpu);
}

std::vector<Bounded> interpret_bounded(const Graph& graph, std::span<const Array> inputs,
                                       std::span<const int64_t> symbols, Latitude latitude) {
  std::vector<Bounded> exact(inputs.size());
  std::ranges::transform(inputs, exact.begin(), Bounded::exactly);
  return bound_graph(graph, std::move(exact), symbols, latitude);
}

std::vector<Bounded> bound_graph(const Graph& graph, std::vector<Bounded> inputs, std::span<const int64_t> symbols,
                                 Latitude latitude) {
  const Graph primitives = latitude.gpu ? expand_composites(mark_half_attentions(graph)) : expand_composites(graph);
  const std::vector<Value> roots = roots_of(primitives);
  std::vector<int> uses = count_readers(primitives);

  std::vector<Bounded> values(primitives.size());
  auto input = inputs.begin();
  for (NodeId id = 0; id < primitives.size(); ++id) {
    const Node& node = primitives[id];
    std::vector<const Bounded*> operands;
    for (const Value operand : node.operands) operands.push_back(&values[operand.node]);
    values[id] = node.op == Op::Input ? std::move(*input++) : bound_node(node, operands, symbols, latitude);
    for (const Value operand : node.operands) {
      if (--uses[operand.node] == 0) values[operand.node] = {};
    }
  }

  std::vector<Bounded> results;
  for (const Value root : roots) results.push_back(values[root.node]);
  return results;
}

}  // namespace hagane::ir
