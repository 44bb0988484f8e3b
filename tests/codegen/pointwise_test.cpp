#include "ir/pointwise.h"

#include <cmath>

#include "tests/catch.h"
#include "tests/codegen/loop_harness.h"
#include "tests/support/pointwise_cases.h"

namespace hagane::codegen::testing {
namespace {

using hagane::testing::all_signatures;
using hagane::testing::edge_values;
using hagane::testing::Signature;
using ir::Literal;
using ir::Op;
using Row = std::vector<Literal>;

constexpr int kMostLanes = 64;

/// Every combination of edge values, padded to whole vectors.
std::vector<Row> edge_rows(const std::vector<DType>& dtypes) {
  std::vector<Row> rows(1);
  for (const DType dtype : dtypes) {
    std::vector<Row> longer;
    for (const Literal& value : edge_values(dtype)) {
      for (const Row& row : rows) longer.emplace_back(row).push_back(value);
    }
    rows = std::move(longer);
  }
  while (rows.size() % kMostLanes != 0) rows.push_back(rows.front());
  return rows;
}

std::vector<std::byte> column(const std::vector<Row>& rows, size_t position) {
  const int size = element_size(rows.front()[position].dtype());
  std::vector<std::byte> bytes(rows.size() * size);
  for (size_t i = 0; i < rows.size(); ++i) rows[i][position].store(&bytes[i * size]);
  return bytes;
}

bool agrees(Op op, const Literal& actual, const Literal& expected) {
  if (actual == expected) return true;
  if (!is_floating_point(actual.dtype()) || op == Op::Bitcast || op == Op::Select) return false;
  if (std::isnan(actual.real()) || std::isnan(expected.real())) {
    return std::isnan(actual.real()) && std::isnan(expected.real());
  }
  if (ir::info(op).kind != ir::OpKind::Math || std::isinf(expected.real()) || expected.real() == 0) return false;
  const uint64_t distance = std::max(actual.bits(), expected.bits()) - std::min(actual.bits(), expected.bits());
  return distance <= (ir::is_half(actual.dtype()) ? 1 : 3);
}

/// The first row on which `results` differs from the definition, or "none".
std::string first_mismatch(Op op, DType dtype, const std::vector<Row>& rows, const std::byte* results) {
  for (size_t i = 0; i < rows.size(); ++i) {
    const Literal actual = Literal::load(dtype, results + i * element_size(dtype));
    const auto expected = ir::apply_pointwise(op, rows[i], dtype);
    if (!expected || agrees(op, actual, *expected)) continue;
    std::string call = fmt::format("{}", op);
    for (const Literal& operand : rows[i]) call += fmt::format(" {}:{}", operand, operand.dtype());
    return fmt::format("{} is {}:{}, not {}", call, actual, dtype, *expected);
  }
  return "none";
}

void check_on_edge_values(const Signature& signature, std::initializer_list<int> widths, bool baseline) {
  const std::vector<Row> rows = edge_rows(signature.operands);
  std::vector<std::vector<std::byte>> columns;
  for (size_t i = 0; i < signature.operands.size(); ++i) columns.push_back(column(rows, i));
  columns.emplace_back(rows.size() * element_size(signature.result));
  std::vector<void*> buffers;
  for (auto& bytes : columns) buffers.push_back(bytes.data());
  std::vector<DType> dtypes = signature.operands;
  dtypes.push_back(signature.result);

  for (const int lanes : widths) {
    CAPTURE(lanes);
    std::ranges::fill(columns.back(), std::byte{0x55});
    run(load(pointwise_function(signature.op, dtypes, lanes), baseline), buffers, {std::ssize(rows) / lanes});
    CHECK(first_mismatch(signature.op, signature.result, rows, columns.back().data()) == "none");
  }
}

TEST_CASE("every pointwise op on every dtype agrees with its definition at every width") {
  const std::vector<Signature> signatures = all_signatures();
  CHECK(signatures.size() > 300);
  for (const Signature& signature : signatures) check_on_edge_values(signature, {1, 8, kMostLanes}, false);
}

TEST_CASE("pointwise ops on floats agree with their definitions on the oldest CPU") {
  for (const Signature& signature : all_signatures()) {
    if (is_floating_point(signature.operands.back()) || is_floating_point(signature.result)) {
      check_on_edge_values(signature, {4}, true);
    }
  }
}

TEST_CASE("a constant second operand gives what a loaded one does") {
  const Op op = GENERATE(Op::Add, Op::Mul, Op::Div, Op::Rem, Op::Pow, Op::Maximum, Op::Minimum, Op::And, Op::Or,
                         Op::Shl, Op::Shr, Op::Lt);
  for (const auto& [candidate, operands, result] : all_signatures()) {
    const DType dtype = operands.front();
    const bool is_extreme = op == Op::Maximum || op == Op::Minimum;
    if (candidate != op || (is_floating_point(dtype) && !(is_extreme && dtype == DType::Float32))) continue;

    // Rows list every first operand for one second operand after another.
    const Row values = edge_values(dtype);
    const auto count = std::ssize(values);
    std::vector<Row> rows = edge_rows(operands);
    rows.resize(count * count);
    ir::loop::Builder emit(std::vector{dtype, result});
    emit.loop(count, [&](const ir::Expr& i) {
      const ir::loop::Value first = emit.load(emit.buffer(0), i);
      for (int j = 0; j < count; ++j) {
        emit.store(emit.buffer(1), j * count + i, lower_pointwise(emit, op, result, {first, emit.constant(values[j])}));
      }
    });
    std::vector<std::byte> folded(rows.size() * element_size(result));
    for (size_t i = 0; i < rows.size() && !is_floating_point(dtype); ++i) {
      const auto value = lower_pointwise(emit, op, result, {emit.constant(rows[i][0]), emit.constant(rows[i][1])});
      emit.literal(value).value().store(&folded[i * element_size(result)]);
    }
    std::vector<std::byte> firsts = column(rows, 0);
    std::vector<std::byte> results(folded.size());
    run(load(std::move(emit).finish(1)), {firsts.data(), results.data()});
    CHECK(first_mismatch(op, result, rows, results.data()) == "none");
    if (!is_floating_point(dtype)) CHECK(first_mismatch(op, result, rows, folded.data()) == "none");
  }
}

TEST_CASE("philox gives the known answers of its authors") {
  // From Random123's kat_vectors: zeros, ones, and the digits of pi.
  std::array<uint64_t, 4> seeds = {0, ~uint64_t{0}, 0x299f31d0a4093822};
  std::array<uint64_t, 4> streams = {0, ~uint64_t{0}, 0x0370734413198a2e};
  std::array<uint64_t, 4> positions = {0, ~uint64_t{0}, 0x85a308d3243f6a88};
  std::array<uint64_t, 4> bits{};
  const int lanes = GENERATE(1, 4);
  run(load(pointwise_function(Op::Philox, std::vector(4, DType::Int64), lanes)),
      {seeds.data(), streams.data(), positions.data(), bits.data()}, {4 / lanes});
  CHECK(bits[0] == 0xe169c58d6627e8d5);
  CHECK(bits[1] == 0x41c83b0e408f276d);
  CHECK(bits[2] == 0x94fdccebd16cfe09);
}

}  // namespace
}  // namespace hagane::codegen::testing
