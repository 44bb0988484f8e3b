#include "codegen/aot/description.h"

namespace hagane::codegen::aot {

int64_t Description::add_bytes(const void* data, size_t count) {
  const int64_t offset = std::ssize(bytes_);
  if (count > 0) bytes_.append(static_cast<const char*>(data), count);
  bytes_.append(-count % sizeof(int64_t), '\0');
  return offset;
}

int64_t Description::atom(const ir::Atom& atom) {
  const auto of_both = [&](AotTermKind kind) { return add(AotTerm{kind, size(atom.left), size(atom.right)}); };
  switch (atom.kind) {
    case ir::Atom::Kind::Symbol: return add(AotTerm{kAotSymbol, atom.id, 0});
    case ir::Atom::Kind::FloorDiv: return of_both(kAotFloorDivide);
    case ir::Atom::Kind::Mod: return of_both(kAotModulo);
    case ir::Atom::Kind::Min: return of_both(kAotMin);
    case ir::Atom::Kind::Max: return of_both(kAotMax);
    default: ir::internal_error("a size of a program has a loop variable");
  }
}

int64_t Description::size(const ir::Expr& size) {
  if (const auto found = sizes_.find(size); found != sizes_.end()) return found->second;
  if (size.is_constant()) return sizes_[size] = add(AotTerm{kAotConstant, size.constant(), 0});
  if (const ir::Atom* const whole = size.as_atom()) return sizes_[size] = atom(*whole);

  int64_t sum = this->size(size.constant());
  for (const auto& [coefficient, factors] : size.monomials()) {
    int64_t product = this->size(coefficient);
    for (const auto& factor : factors) product = add(AotTerm{kAotMultiply, product, this->size(ir::Expr(factor))});
    sum = add(AotTerm{kAotAdd, sum, product});
  }
  return sizes_[size] = sum;
}

AotList Description::sizes(const ir::Shape& sizes) {
  std::vector<int64_t> terms;
  for (const ir::Expr& it : sizes) terms.push_back(size(it));
  return list(terms);
}

}  // namespace hagane::codegen::aot
