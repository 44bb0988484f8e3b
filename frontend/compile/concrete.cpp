#include "frontend/compile/concrete.h"

#include <unordered_map>

#include "frontend/compile/of_this_thread.h"
#include "ir/hash.h"

namespace hagane::detail {
namespace {

constexpr size_t kMostRemembered = 4096;

template <class T>
struct Remembered {
  T draft;  // keeps its capacity
  std::unordered_map<uint64_t, std::shared_ptr<const T>> by_hash;

  std::shared_ptr<const T> share_draft(uint64_t hash) {
    if (by_hash.size() > kMostRemembered) by_hash.clear();
    std::shared_ptr<const T>& known = by_hash[hash];
    if (!known || *known != draft) known = std::make_shared<const T>(draft);
    return known;
  }
};

/// Gives `hash` with the values mixed in.
uint64_t evaluate_into(ir::Shape& values, const ir::Shape& symbolic, std::span<const int64_t> symbols, uint64_t hash) {
  values.clear();
  for (const ir::Expr& size : symbolic)
    hash = ir::mix(hash, values.emplace_back(ir::evaluate(size, symbols)).constant());
  return hash;
}

}  // namespace

std::shared_ptr<const Layout> concrete_layout(const Layout& symbolic, std::span<const int64_t> symbols) {
  auto& layouts = of_this_thread<Remembered<Layout>>();
  Layout& layout = layouts.draft;
  layout.dtype = symbolic.dtype;
  layout.offset = ir::evaluate(symbolic.offset, symbols);
  uint64_t hash = ir::mix(ir::mix(0, static_cast<uint64_t>(layout.dtype)), layout.offset.constant());
  hash = evaluate_into(layout.sizes, symbolic.sizes, symbols, hash);
  hash = evaluate_into(layout.strides, symbolic.strides, symbols, hash);
  if (is_empty(layout)) layout.strides = contiguous_layout(layout.dtype, layout.sizes).strides;
  return layouts.share_draft(hash);
}

std::shared_ptr<const ir::TensorType> concrete_type(const ir::TensorType& symbolic, std::span<const int64_t> symbols) {
  auto& types = of_this_thread<Remembered<ir::TensorType>>();
  types.draft.dtype = symbolic.dtype;
  const uint64_t hash = ir::mix(0, static_cast<uint64_t>(symbolic.dtype));
  return types.share_draft(evaluate_into(types.draft.shape, symbolic.shape, symbols, hash));
}

}  // namespace hagane::detail
