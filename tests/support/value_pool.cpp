#include "tests/support/value_pool.h"

#include "ir/rewrite.h"

namespace hagane::testing {
namespace {

using ir::Expr;
using ir::Shape;
using ir::Term;

constexpr int64_t kMostElements = 6'000;
constexpr int64_t kMostElementsIfLarge = 150'000;

int64_t plain_size(Dice& dice, bool large) {
  if (large && dice.one_in(4)) return dice.between(4'000, 70'000);
  if (large && !dice.one_in(3)) return dice.one_in(3) ? dice.among({64, 128, 256, 512}) : dice.between(70, 600);
  return dice.one_in(3) ? dice.among({8, 12, 16, 17, 24, 31, 32, 33, 48, 67}) : dice.between(2, 7);
}

}  // namespace

ValuePool::ValuePool(Dice& dice, bool allow_large)
    : dice_(dice),
      large_(allow_large && dice.one_in(8)),
      favourite_(dice.one_in(2) ? DType::Float32 : dice.among(ir::kAllDTypes)) {
  const int64_t symbols = dice.among({0, 0, 1, 1, 2});
  runs_.resize(symbols == 0 ? 1 : 4);
  for (int id = 0; id < symbols; ++id) {
    const int64_t hint = plain_size(dice, large_);
    graph_.symbols.push_back({id == 0 ? "n" : "m", hint});
    sizes_.push_back(Expr::symbol(id));
    runs_[0].push_back(hint);
    runs_[1].push_back(plain_size(dice, large_ && dice.one_in(2)));
    // With two symbols, sometimes only one of them is 0 or 1.
    runs_[2].push_back(id == 0 || dice.one_in(2) ? 1 : dice.between(0, 5));
    runs_[3].push_back(id == 0 || dice.one_in(2) ? 0 : dice.between(1, 5));
  }
  for (int i = 0; i < 3; ++i) sizes_.emplace_back(plain_size(dice, large_ && i < 2));

  new_input({favourite_, shape()});
}

DType ValuePool::dtype() { return dice_.one_in(4) ? dice_.among(ir::kAllDTypes) : favourite_; }

DType ValuePool::float_dtype() {
  if (is_floating_point(favourite_) && !dice_.one_in(6)) return favourite_;
  return dice_.among({DType::Float32, DType::Float32, DType::Float64, DType::Float16, DType::BFloat16});
}

Expr ValuePool::size() {
  if (dice_.one_in(10)) return dice_.one_in(6) ? 0 : 1;
  return dice_.one_in(6) ? Expr(plain_size(dice_, false)) : dice_.among(sizes_);
}

Shape ValuePool::shape() {
  while (true) {
    Shape shape(dice_.among({0, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 5}));
    for (Expr& extent : shape) extent = size();
    if (fits(shape)) return shape;
  }
}

ir::Range ValuePool::range(const Expr& size) const {
  ir::Range range = {std::numeric_limits<int64_t>::max(), 0};
  for (const ir::Sizes& run : runs_) {
    range = {std::min(range.low, evaluate(size, run)), std::max(range.high, evaluate(size, run))};
  }
  return range;
}

bool ValuePool::fits(const Shape& shape, int64_t factor) const {
  double elements = 1;
  for (const Expr& size : shape) elements *= static_cast<double>(std::max<int64_t>(range(size).high, 1));
  return shape.size() <= 6 && elements <= static_cast<double>(factor * (large_ ? kMostElementsIfLarge : kMostElements));
}

Term ValuePool::pick() {
  const size_t window = dice_.among({size_t{1}, size_t{1}, size_t{3}, values_.size()});
  return values_.rbegin()[dice_.below(std::min(window, values_.size()))];
}

Term ValuePool::pick_input() { return {graph_, dice_.among(graph_.inputs()).value}; }

Term ValuePool::adapt(const Term& value, const Shape& shape) {
  const auto repeats = [](const Expr& old, const Expr& size) { return old == 1 || old == size; };
  if (value.rank() == 2 && shape == Shape{value.size(1), value.size(0)} && dice_.one_in(2)) return transpose(value);
  if (value.rank() <= std::ssize(shape) &&
      std::equal(value.shape().rbegin(), value.shape().rend(), shape.rbegin(), repeats)) {
    return broadcast(value, shape);
  }
  return ir::element_count(value.shape()) == ir::element_count(shape) ? reshape(value, shape) : Term();
}

Term ValuePool::like(const ir::TensorType& type) {
  for (int64_t tries = dice_.between(0, 8); tries > 0; --tries) {
    if (const Term value = adapt(dice_.among(values_), type.shape)) return cast(value, type.dtype);
  }
  Shape shape = type.shape;
  if (dice_.one_in(3)) {
    for (Expr& size : shape) size = dice_.one_in(2) ? 1 : size;
    return broadcast(new_input({type.dtype, shape}), type.shape);
  }
  if (shape.size() < 2 || !dice_.one_in(4)) return new_input(type);
  std::swap(shape.end()[-1], shape.end()[-2]);
  return transpose(new_input({type.dtype, shape}));
}

Term ValuePool::new_input(const ir::TensorType& type) {
  const Term input(graph_, graph_.add_input(fmt::format("x{}", graph_.inputs().size()), type));
  values_.insert(values_.begin(), input);
  return input;
}

void ValuePool::offer(const Term& value) {
  if (value && fits(value.shape())) values_.push_back(value);
}

void ValuePool::choose_updates() {
  for (int input = 0; input < std::ssize(graph_.inputs()); ++input) {
    const ir::Value old = graph_.inputs()[input].value;
    ir::Terms candidates = values_;
    std::erase_if(candidates,
                  [&](const Term& value) { return value.value() == old || value.type() != graph_.type(old); });
    if (candidates.empty() || !dice_.one_in(3)) continue;
    graph_.updates.push_back({input, (dice_.one_in(2) ? candidates.back() : dice_.among(candidates)).value()});
  }
}

RandomGraph ValuePool::finish() && {
  choose_updates();
  std::ranges::reverse(values_);
  for (const Term& value : values_) {
    const bool used = needed_for(graph_, roots_of(graph_))[value.value().node] || value.op() == ir::Op::Input;
    if (used && !dice_.one_in(8)) continue;
    graph_.outputs.push_back({fmt::format("y{}", graph_.outputs.size()), value.value()});
  }
  return {remove_dead_nodes(graph_), runs_};
}

}  // namespace hagane::testing
