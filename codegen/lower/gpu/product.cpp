#include "codegen/lower/gpu/product.h"

#include <algorithm>
#include <limits>

#include "codegen/lower/accesses.h"
#include "ir/loop.h"
#include "ir/position.h"
#include "passes/fusion/kernel_builder.h"
#include "passes/fusion/normalize_axes.h"

namespace hagane::codegen::gpu {
namespace {

using ir::AxisSet;
using ir::Expr;
using ir::Instruction;
using ir::Kernel;
using ir::Op;

// In bytes.
constexpr int kSmallestCopy = 4;
constexpr int kSector = 32;

constexpr double kFar = std::numeric_limits<double>::infinity();

class Analysis {
 public:
  Analysis(const Kernel& kernel, std::span<const int64_t> hints)
      : kernel_(kernel), hints_(hints), accesses_(kernel, hints), result_(kernel.stores.front().index) {}

  Product run() const {
    Product product = {.dot = find_dot(kernel_)};
    const Instruction& dot = kernel_.body[product.dot];
    product.rows = unwrapped(dot.operands[0]);
    product.columns = unwrapped(dot.operands[1]);
    const DType narrow = kernel_.body[product.rows.value].dtype;
    const bool halves = ir::is_half(narrow) && kernel_.body[product.columns.value].dtype == narrow;
    product.staged = halves ? narrow : element_size(dot.dtype) < 4 ? DType::Int32 : dot.dtype;

    AxisSet left = accesses_.dependence().axes(dot.operands[0]) & outer_axes(kernel_);
    AxisSet right = accesses_.dependence().axes(dot.operands[1]) & outer_axes(kernel_);
    if (least_step(result_, left & ~right) < least_step(result_, right & ~left)) {
      std::swap(product.rows, product.columns);
      std::swap(left, right);
    }
    const Expr row_load = main_load(product.rows);
    const Expr column_load = main_load(product.columns);
    const AxisSet inner = inner_axes(kernel_);
    const auto claim = [&](const Expr& load) {
      return std::pair(aligned_lanes(kernel_, load, ordered(inner, load), 2), -least_step(load, inner));
    };
    const bool rows_lead = claim(row_load) >= claim(column_load);
    const bool columns_lead = least_step(column_load, right & ~left) <= least_step(column_load, inner);
    product.batch = ordered(outer_axes(kernel_) & ~(left ^ right), result_);
    // One factor has its way with the last axis of the depth, and the other with the rest.
    const int last = ordered(inner, rows_lead ? row_load : column_load).back();
    product.depth = ordered(inner & ~ir::axis_bit(last), rows_lead ? column_load : row_load);
    product.depth.push_back(last);
    product.rows.axes = ordered(left & ~right, row_load);
    product.columns.axes = ordered(right & ~left, columns_lead ? column_load : result_);
    choose_reading(product.rows, product);
    choose_reading(product.columns, product);
    return product;
  }

  /// Whether the factor has to be gathered, though it lies together along some other axis of the depth than the last.
  bool is_thwarted(const Factor& factor, const Product& product) const {
    const Expr index = main_load(factor);
    return factor.lanes == 1 && least_step(index, inner_axes(kernel_)) < step(index, product.depth.back());
  }

 private:
  bool is_zero(int position) const {
    return kernel_.body[position].kind == Instruction::Kind::Constant && kernel_.body[position].literal.bits() == 0;
  }

  Factor unwrapped(int value) const {
    Factor factor = {.value = value};
    for (;;) {
      const Instruction& it = kernel_.body[factor.value];
      if (it.kind != Instruction::Kind::Apply) return factor;
      if (it.op == Op::Cast && it.dtype == DType::Float32 && ir::is_half(kernel_.body[it.operands[0]].dtype)) {
        factor.value = it.operands[0];
      } else if (it.op == Op::Select && is_zero(it.operands[2]) && accesses_.feeding(it.operands[0]).empty()) {
        factor.guards.push_back(it.operands[0]);
        factor.value = it.operands[1];
      } else {
        return factor;
      }
    }
  }

  /// The index of the largest load that the factor is computed from.
  Expr main_load(const Factor& factor) const {
    const auto loads = accesses_.feeding(factor.value);
    if (loads.empty()) return 0;
    return std::ranges::max(loads, {}, [&](const Accesses::Access& load) { return accesses_.points(load.axes); }).index;
  }

  /// How far an index moves along an axis in the middle of the domain, where no border bends it.
  double step(const Expr& index, int axis) const {
    if (stride_of(index, axis) == Expr(1)) return 0.5;  // less than a symbolic stride whose hint is 1
    const auto at = [&](int offset) {
      const auto middle = [&](const ir::Atom& leaf) -> std::optional<Expr> {
        if (leaf.kind != ir::Atom::Kind::Variable) return hints_[leaf.id];
        return (accesses_.extent(leaf.id) - 1) / 2 + (leaf.id == axis ? offset : 0);
      };
      return substitute(index, middle).constant();
    };
    const int64_t moved = std::abs(at(1) - at(0));
    return moved == 0 ? kFar : static_cast<double>(moved);
  }

  /// With the axis along which the index moves least at the end.
  AxisList ordered(AxisSet axes, const Expr& index) const {
    std::vector<double> steps(kernel_.axes.size());
    AxisList list;
    for (int axis = 0; axis < std::ssize(steps); ++axis) {
      if ((axes & ir::axis_bit(axis)) == 0) continue;
      list.push_back(axis);
      steps[axis] = step(index, axis);
    }
    std::ranges::sort(list, {}, [&](int axis) { return std::pair(-steps[axis], axis); });
    return list;
  }

  double least_step(const Expr& index, AxisSet axes) const {
    return axes == 0 ? kFar : step(index, ordered(axes, index).back());
  }

  /// Roughly how much memory is touched for each element that is read along the axes.
  double spread(const Expr& index, const AxisList& axes) const {
    constexpr int64_t kShortRun = 8;
    if (axes.empty()) return kFar;
    return std::max(step(index, axes.back()), 1.0) * (accesses_.extent(axes.back()) < kShortRun ? 3 : 1);
  }

  void choose_reading(Factor& factor, const Product& product) const {
    const Expr index = main_load(factor);
    const int bytes = element_size(product.staged);
    const auto lanes_along = [&](const AxisList& axes) {
      const auto varies = [&](int guard) {
        return (accesses_.dependence().axes(guard) & ir::axis_bit(axes.back())) != 0;
      };
      if (axes.empty() || std::ranges::any_of(factor.guards, varies)) return 1;
      return aligned_lanes(kernel_, index, axes, ir::loop::kWidestAccess / bytes);
    };
    const int deep = lanes_along(product.depth);
    const int across = lanes_along(factor.axes);
    factor.along_depth = deep != across ? deep > across : spread(index, product.depth) < spread(index, factor.axes);
    factor.lanes = std::max(deep, across);
    const Instruction& source = kernel_.body[factor.value];
    factor.is_copy = source.kind == Instruction::Kind::Load && source.dtype == product.staged &&
                     factor.lanes * bytes >= kSmallestCopy;
  }

  const Kernel& kernel_;
  std::span<const int64_t> hints_;
  Accesses accesses_;
  Expr result_;  // the index of the first store
};

}  // namespace

std::optional<Product> as_product(const Kernel& kernel, std::span<const int64_t> hints) {
  const ir::Dependence dependence(kernel);
  const auto is_odd = [&](const ir::Store& store) {
    return store.combiner || dependence.axes(store.index) != outer_axes(kernel);
  };
  const auto varies = [](const ir::Axis& axis) { return axis.extent.has_variables() || axis.extent == 0; };
  if (kernel.serial || inner_axes(kernel) == 0 || kernel.fallible() || kernel.stores.empty() ||
      std::ranges::any_of(kernel.stores, is_odd) || std::ranges::any_of(kernel.axes, varies) ||
      kernel.body[find_dot(kernel)].dtype == DType::Bool)
    return std::nullopt;
  return Analysis(kernel, hints).run();
}

Kernel interleave_depth(const Kernel& kernel, const Product& product, std::span<const int64_t> hints) {
  const Analysis analysis(kernel, hints);
  const int last = product.depth.back();
  const int64_t run = kSector / element_size(product.staged);
  const std::optional<Expr> runs = divide_exactly(kernel.axes[last].extent, run);
  if (!runs || *runs == 1 || kernel.axes.size() + 2 >= Kernel::kMaxAxes ||
      !(analysis.is_thwarted(product.rows, product) || analysis.is_thwarted(product.columns, product)))
    return kernel;
  std::vector<ir::Axis> axes = kernel.axes;
  axes[last].extent = run;
  axes.push_back({*runs, true});
  passes::KernelBuilder builder(kernel.kind, std::move(axes));
  std::vector<Expr> variables = builder.kernel().variables();
  variables[last] += variables.back() * run;
  passes::KernelCopier(kernel, std::move(variables), builder).everything();
  Kernel cut = std::move(builder).finish();
  cut.buffers = kernel.buffers;
  return cut;
}

int aligned_lanes(const Kernel& kernel, const Expr& index, const AxisList& axes, int most) {
  if (axes.empty() || stride_of(index, axes.back()) != Expr(1)) return 1;
  const Expr first = index - kernel.variable(axes.back());
  while (!divide_exactly(first, most) || !divide_exactly(kernel.axes[axes.back()].extent, most)) most /= 2;
  return most;
}

Expr flat_index(const Kernel& kernel, const AxisList& axes) {
  Expr index = 0;
  for (const int axis : axes) index = index * kernel.axes[axis].extent + kernel.variable(axis);
  return index;
}

Kernel copy_of(const Kernel& kernel, const Product& product, const Factor& factor, int buffer, const Expr& index,
               const std::vector<DType>& buffers) {
  std::vector<ir::Axis> axes = kernel.axes;
  for (const int axis : product.depth) axes[axis].inner = false;
  for (const int axis : (&factor == &product.rows ? product.columns : product.rows).axes) axes[axis].extent = 1;

  passes::KernelBuilder builder(Kernel::Kind::Map, std::move(axes));
  passes::KernelCopier copier(kernel, builder.kernel().variables(), builder);
  const ir::Origin& origin = kernel.body[product.dot].origin;
  int value = builder.cast(copier.value(factor.value), product.staged, origin);
  for (const int guard : factor.guards) {
    const int zero = builder.constant({product.staged, 0});
    value = builder.apply(Op::Select, product.staged, {copier.value(guard), value, zero}, origin);
  }
  builder.store({buffer, copier.index(index), value});
  Kernel copy = passes::normalize_axes(std::move(builder).finish());
  copy.buffers = buffers;
  return copy;
}

Kernel epilogue_of(const Kernel& kernel, const Product& product, int position, const Summands& terms,
                   const std::vector<DType>& buffers) {
  std::vector<ir::Axis> axes = kernel.axes;
  for (const int axis : product.depth) axes[axis].extent = 1;
  const Expr term = Expr::variable(static_cast<int>(axes.size()), terms.count);
  axes.push_back({terms.count, true});

  passes::KernelBuilder builder(terms.count == 1 ? Kernel::Kind::Map : Kernel::Kind::Reduction, std::move(axes));
  passes::KernelCopier copier(kernel, builder.kernel().variables(), builder);
  const Instruction& known = kernel.body[position];
  int value = builder.load(terms.buffer, known.dtype, term * terms.stride + terms.index);
  if (terms.count != 1) {
    value = builder.add({.kind = Instruction::Kind::Reduce,
                         .dtype = known.dtype,
                         .op = Op::Sum,
                         .operands = {value},
                         .origin = known.origin});
  }
  copier.replace(position, value);
  copier.everything();
  Kernel epilogue = passes::normalize_axes(std::move(builder).finish());
  epilogue.buffers = buffers;
  return epilogue;
}

}  // namespace hagane::codegen::gpu
