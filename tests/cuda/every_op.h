#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tests/support/hir.h"
#include "tests/support/pointwise_cases.h"

namespace hagane::testing {

inline std::string call_of(const Signature& signature) {
  using ir::Op;
  const auto& [op, operands, result] = signature;
  if (op == Op::Cast || op == Op::Bitcast) return fmt::format("{}(a, dtype={})", op, result);
  if (op == Op::Select) return "select(lt(b, a), a, b)";
  if (op == Op::Philox) return "philox(a, b, xor(a, b))";
  if (ir::is_integer(result) && (op == Op::Div || op == Op::Rem))
    return fmt::format("{}(a, select(eq(b, 0), add(b, 1), b))", op);
  return fmt::format("{}({})", op, operands.size() == 1 ? "a" : "a, b");
}

/// A graph with an output for each pointwise primitive that takes the dtype, and the text of each.
inline std::pair<ir::Graph, std::vector<std::string>> every_op(DType dtype) {
  std::string text = fmt::format("symbol n = 4096; input a : {0}[n]; input b : {0}[n]", dtype);
  std::vector<std::string> calls;
  for (const Signature& signature : all_signatures()) {
    if (signature.operands.back() == dtype)
      text += fmt::format("; output y{} = {}", calls.size(), calls.emplace_back(call_of(signature)));
  }
  return {hir(text), calls};
}

}  // namespace hagane::testing
