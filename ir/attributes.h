#pragma once

#include <algorithm>
#include <initializer_list>
#include <variant>
#include <vector>

#include "ir/literal.h"
#include "ir/type.h"

namespace hagane::ir {

struct Callee;

/// What a `call` runs: see ir/callee.h. Callees that print the same are equal.
struct CalleeRef {
  std::shared_ptr<const Callee> callee;

  const Callee* operator->() const { return callee.get(); }
  const Callee& operator*() const { return *callee; }
  bool operator==(const CalleeRef& other) const;
};

/// One named, compile-time setting of a node.
struct Attribute {
  using Value = std::variant<bool, int64_t, double, DType, Literal, Expr, Axes, Shape, CalleeRef>;

  std::string_view name;
  Value value;

  bool operator==(const Attribute&) const = default;
};

/// An attribute's name and type. Calling it makes the attribute: `attr::kAxes({0, 1})`.
template <class T>
struct AttributeKey {
  std::string_view name;

  Attribute operator()(T value) const { return {name, Attribute::Value(std::in_place_type<T>, std::move(value))}; }
};

// X(constant, name, type)
#define HAGANE_ATTRIBUTES(X)                     \
  X(kAccumulate, "accumulate", bool)             \
  X(kAlignCorners, "align_corners", bool)        \
  X(kAlpha, "alpha", double)                     \
  X(kApproximate, "approximate", bool)           \
  X(kAxes, "axes", Axes)                         \
  X(kAxis, "axis", int64_t)                      \
  X(kBeta, "beta", double)                       \
  X(kCallee, "callee", CalleeRef)                \
  X(kCausal, "causal", bool)                     \
  X(kCeilMode, "ceil_mode", bool)                \
  X(kCentred, "centred", bool)                   \
  X(kCorrection, "correction", double)           \
  X(kCountIncludePad, "count_include_pad", bool) \
  X(kDescending, "descending", bool)             \
  X(kDilation, "dilation", Axes)                 \
  X(kDivisor, "divisor", int64_t)                \
  X(kDType, "dtype", DType)                      \
  X(kEpsilon, "epsilon", double)                 \
  X(kGroups, "groups", int64_t)                  \
  X(kIgnoreIndex, "ignore_index", int64_t)       \
  X(kOffset, "offset", Expr)                     \
  X(kPadding, "padding", Axes)                   \
  X(kResult, "result", int64_t)                  \
  X(kScale, "scale", double)                     \
  X(kShape, "shape", Shape)                      \
  X(kSize, "size", Expr)                         \
  X(kSizes, "sizes", Shape)                      \
  X(kStart, "start", Expr)                       \
  X(kStep, "step", int64_t)                      \
  X(kStride, "stride", Axes)                     \
  X(kStrides, "strides", Shape)                  \
  X(kThreshold, "threshold", double)             \
  X(kValue, "value", Literal)                    \
  X(kWindow, "window", Axes)                     \
  X(kWrap, "wrap", bool)

namespace attr {
#define HAGANE_DECLARE_KEY(constant, name, Type) inline constexpr AttributeKey<Type> constant{name};
HAGANE_ATTRIBUTES(HAGANE_DECLARE_KEY)
#undef HAGANE_DECLARE_KEY
}  // namespace attr

/// A node's attributes, sorted by name.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> items) : Attributes(std::vector(items)) {}
  explicit Attributes(std::vector<Attribute> items);

  template <class T>
  const T& operator[](AttributeKey<T> key) const {
    const auto found = std::ranges::find(items_, key.name, &Attribute::name);
    ensure(found != items_.end(), "a node lacks an attribute");
    return std::get<T>(found->value);
  }

  const std::vector<Attribute>& items() const { return items_; }

  /// A copy in which `rewrite` has been applied to every size.
  Attributes with_sizes(const std::function<Expr(const Expr&)>& rewrite) const;

  uint64_t hash() const;
  bool operator==(const Attributes&) const = default;

 private:
  std::vector<Attribute> items_;
};

}  // namespace hagane::ir
