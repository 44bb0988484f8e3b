#include "ir/attributes.h"

#include <bit>

#include "ir/callee.h"
#include "ir/hash.h"

namespace hagane::ir {
namespace {

uint64_t hash_of(std::integral auto value) { return static_cast<uint64_t>(value); }
uint64_t hash_of(double value) { return std::bit_cast<uint64_t>(value); }
uint64_t hash_of(DType dtype) { return static_cast<uint64_t>(dtype); }
uint64_t hash_of(const Literal& literal) { return mix(literal.bits(), hash_of(literal.dtype())); }
uint64_t hash_of(const Expr& expr) { return expr.hash(); }
uint64_t hash_of(const CalleeRef& callee) { return callee->digest.front(); }

template <class T>
uint64_t hash_of(const std::vector<T>& list) {
  uint64_t hash = list.size();
  for (const T& item : list) hash = mix(hash, hash_of(item));
  return hash;
}

}  // namespace

bool CalleeRef::operator==(const CalleeRef& other) const { return callee->digest == other->digest; }

Attributes::Attributes(std::vector<Attribute> items) : items_(std::move(items)) {
  std::ranges::sort(items_, {}, &Attribute::name);
}

Attributes Attributes::with_sizes(const std::function<Expr(const Expr&)>& rewrite) const {
  Attributes copy = *this;
  for (Attribute& item : copy.items_) {
    if (auto* size = std::get_if<Expr>(&item.value)) *size = rewrite(*size);
    if (auto* shape = std::get_if<Shape>(&item.value)) std::ranges::transform(*shape, shape->begin(), rewrite);
  }
  return copy;
}

uint64_t Attributes::hash() const {
  uint64_t hash = 0;
  for (const Attribute& item : items_) {
    hash = mix(hash, std::visit([](const auto& value) { return hash_of(value); }, item.value));
  }
  return hash;
}

}  // namespace hagane::ir
