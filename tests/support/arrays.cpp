#include "tests/support/arrays.h"

#include <limits>

#include "ir/interpreter.h"
#include "tests/support/dice.h"

namespace hagane::testing {
namespace {

using ir::Array;
using ir::Literal;

Literal special_element(Dice& dice, DType dtype) {
  const uint64_t smallest = 1;
  return dice.among({Literal::lowest(dtype), Literal::highest(dtype), Literal::load(dtype, &smallest),
                     Literal(dtype, 0), Literal(dtype, -0.0), Literal(dtype, -1), Literal(dtype, 1e4),
                     Literal(dtype, -100), Literal(dtype, std::numeric_limits<double>::quiet_NaN())});
}

Literal ordinary_element(Dice& dice, DType dtype, bool exact) {
  if (dtype == DType::Bool) return {dtype, dice.one_in(2)};
  if (ir::is_integer(dtype))
    return exact || dice.one_in(2) ? Literal(dtype, dice.between(-5, 9)) : Literal(dtype, dice.bits());
  return {dtype, exact ? static_cast<double>(dice.between(-8, 8)) / 4 : dice.real(-3, 3)};
}

}  // namespace

Array make_array(DType dtype, const ir::Sizes& sizes, const std::vector<double>& elements) {
  Array array(dtype, sizes);
  ir::ensure(array.count() == std::ssize(elements), "the elements do not fill the array");
  for (int64_t i = 0; i < array.count(); ++i) array.set(i, {dtype, elements[i]});
  return array;
}

std::vector<double> elements_of(const Array& array) {
  std::vector<double> elements(array.count());
  for (int64_t i = 0; i < array.count(); ++i) elements[i] = array[i].real();
  return elements;
}

Array uniform_array(DType dtype, const ir::Sizes& sizes, uint64_t seed, double low, double high) {
  Dice dice(seed);
  Array array(dtype, sizes);
  for (int64_t i = 0; i < array.count(); ++i) array.set(i, {dtype, dice.real(low, high)});
  return array;
}

std::vector<Array> random_inputs(const ir::Graph& graph, std::span<const int64_t> symbols, uint64_t seed) {
  Dice dice(seed);
  const bool exact = dice.one_in(2);
  const bool specials = dice.one_in(4);
  std::vector<Array> inputs;
  for (const ir::Port& port : graph.inputs()) {
    Array& input = inputs.emplace_back(graph.type(port.value), symbols);
    for (int64_t i = 0; i < input.count(); ++i) input.set(i, ordinary_element(dice, input.dtype(), exact));
    for (int64_t i = 0; specials && i < std::min<int64_t>((input.count() + 3) / 4, 8); ++i) {
      const int64_t position = dice.below(input.count());
      input.set(position, special_element(dice, input.dtype()));
    }
  }
  return inputs;
}

std::vector<Array> run_interpreted(const ir::Graph& graph, std::vector<Array> inputs,
                                   std::span<const int64_t> symbols) {
  std::vector<Array> results = interpret(graph, inputs, symbols);
  std::ranges::move(inputs, std::back_inserter(results));
  return results;
}

}  // namespace hagane::testing
