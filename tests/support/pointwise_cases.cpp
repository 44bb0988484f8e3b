#include "tests/support/pointwise_cases.h"

#include <limits>

#include "ir/graph.h"

namespace hagane::testing {

using ir::Literal;
using ir::Op;

std::vector<Literal> edge_values(DType dtype) {
  std::vector<Literal> values = {Literal::lowest(dtype), Literal::highest(dtype)};
  if (dtype == DType::Bool) return values;
  if (ir::is_integer(dtype)) {
    for (const int64_t value : {0, 1, -1, 2, -2, 3, 7, -7, 8, 15, 16, 31, 32, 63, 64, 100, 257, 65519, 0x1010001}) {
      values.emplace_back(dtype, value);
    }
    values.emplace_back(dtype, 0x4000004000000001);  // rounds differently by way of a double
    return values;
  }
  for (const double value :
       {0.0,   0.3,     0.5,     1.0,    1.00390625, 1.01171875, 1.00048828126, 1.5,   2.5,  7.0,   88.5,  100.0,
        300.7, 65519.0, 65520.0, 0x1p31, 3e9,        0x1p63,     3.4e38,        1e300, 6e-8, 1e-40, 1e-310}) {
    values.emplace_back(dtype, value);
    values.emplace_back(dtype, -value);
  }
  values.emplace_back(dtype, std::numeric_limits<double>::quiet_NaN());
  const uint64_t nan_with_every_bit = ~uint64_t{0};
  values.push_back(Literal::load(dtype, &nan_with_every_bit));
  return values;
}

std::vector<Signature> all_signatures() {
  std::vector<Signature> signatures;
  const auto add_if_allowed = [&](Op op, const std::vector<DType>& operands, const ir::Attributes& attributes) {
    std::vector<ir::TensorType> types;
    for (const DType dtype : operands) types.push_back({dtype, {}});
    try {
      signatures.push_back({op, operands, ir::infer_types(op, types, attributes, {}).front().dtype});
    } catch (const Error&) {
      return;
    }
  };
  for (const Op op : ir::all_ops()) {
    if (!ir::is_pointwise(op)) continue;
    for (const DType dtype : ir::kAllDTypes) {
      std::vector operands(ir::info(op).operands, dtype);
      if (op == Op::Select) operands.front() = DType::Bool;
      if (op != Op::Cast && op != Op::Bitcast) {
        add_if_allowed(op, operands, {});
        continue;
      }
      for (const DType result : ir::kAllDTypes) add_if_allowed(op, operands, {ir::attr::kDType(result)});
    }
  }
  return signatures;
}

}  // namespace hagane::testing
