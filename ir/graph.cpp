#include "ir/graph.h"

namespace hagane::ir {

Value Graph::add_input(std::string name, const TensorType& type, const Origin& origin) {
  const Value value = add(Op::Input, {}, {attr::kDType(type.dtype), attr::kShape(type.shape)}, origin);
  inputs_.push_back({std::move(name), value});
  return value;
}

Value Graph::add(Op op, std::vector<Value> operands, Attributes attributes, const Origin& origin) {
  std::vector<TensorType> operand_types;
  operand_types.reserve(operands.size());
  for (const Value operand : operands) {
    ensure(operand && operand.node < size(), "an operand is not a value of this graph");
    operand_types.push_back(type(operand));
  }
  auto types = infer_types(op, operand_types, attributes, origin);
  return append({op, std::move(operands), std::move(attributes), std::move(types), origin});
}

Value Graph::append(Node node) {
  nodes_.push_back(std::move(node));
  return {size() - 1, 0};
}

std::vector<int64_t> Graph::size_hints() const {
  std::vector<int64_t> hints(symbols.size());
  std::ranges::transform(symbols, hints.begin(), &Symbol::hint);
  return hints;
}

std::vector<std::string> Graph::symbol_names() const {
  std::vector<std::string> names(symbols.size());
  std::ranges::transform(symbols, names.begin(), &Symbol::name);
  return names;
}

}  // namespace hagane::ir
