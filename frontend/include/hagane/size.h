#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <source_location>
#include <vector>

namespace hagane {

namespace detail {
struct Access;
struct TracedSize;
}  // namespace detail

/// The caller's line, for messages and dumps. Functions take it as a last, defaulted parameter.
using Location = std::source_location;

/// A size or a position. Outside `compile` it is a plain integer. Inside, it may stand for a value that changes from
/// call to call: arithmetic keeps that freedom, while comparing or converting it adds a guard.
class Size {
 public:
  Size() = default;
  template <std::integral T>
  Size(T value) : value_(static_cast<int64_t>(value)) {}

  operator int64_t() const { return traced_ ? specialize() : value_; }

 private:
  friend struct detail::Access;

  int64_t specialize() const;

  int64_t value_ = 0;
  std::shared_ptr<const detail::TracedSize> traced_;
};

namespace detail {

template <class T>
concept SizeOrInteger = std::same_as<T, Size> || std::integral<T>;

/// Matching both operands exactly keeps the built-in operators, which would add a guard, from being chosen.
template <class A, class B>
concept SizeOperands = SizeOrInteger<A> && SizeOrInteger<B> && !(std::integral<A> && std::integral<B>);

enum class SizeOp : uint8_t { Add, Subtract, Multiply, Divide, Remainder, Min, Max };

Size combine_sizes(SizeOp op, const Size& a, const Size& b);
bool sizes_equal(const Size& a, const Size& b);
bool size_less(const Size& a, const Size& b);

}  // namespace detail

#define HAGANE_SIZE_FUNCTION(Result, name, expression) \
  template <class A, class B>                          \
    requires detail::SizeOperands<A, B>                \
  Result name(const A& a, const B& b) {                \
    return expression;                                 \
  }
HAGANE_SIZE_FUNCTION(Size, operator+, detail::combine_sizes(detail::SizeOp::Add, a, b))
HAGANE_SIZE_FUNCTION(Size, operator-, detail::combine_sizes(detail::SizeOp::Subtract, a, b))
HAGANE_SIZE_FUNCTION(Size, operator*, detail::combine_sizes(detail::SizeOp::Multiply, a, b))
HAGANE_SIZE_FUNCTION(Size, operator/, detail::combine_sizes(detail::SizeOp::Divide, a, b))
HAGANE_SIZE_FUNCTION(Size, operator%, detail::combine_sizes(detail::SizeOp::Remainder, a, b))
HAGANE_SIZE_FUNCTION(Size, min, detail::combine_sizes(detail::SizeOp::Min, a, b))
HAGANE_SIZE_FUNCTION(Size, max, detail::combine_sizes(detail::SizeOp::Max, a, b))
HAGANE_SIZE_FUNCTION(bool, operator==, detail::sizes_equal(a, b))
HAGANE_SIZE_FUNCTION(bool, operator!=, !detail::sizes_equal(a, b))
HAGANE_SIZE_FUNCTION(bool, operator<, detail::size_less(a, b))
HAGANE_SIZE_FUNCTION(bool, operator>, detail::size_less(b, a))
HAGANE_SIZE_FUNCTION(bool, operator<=, !detail::size_less(b, a))
HAGANE_SIZE_FUNCTION(bool, operator>=, !detail::size_less(a, b))
#undef HAGANE_SIZE_FUNCTION

inline Size operator-(const Size& a) { return 0 - a; }
inline Size& operator+=(Size& a, const Size& b) { return a = a + b; }
inline Size& operator-=(Size& a, const Size& b) { return a = a - b; }
inline Size& operator*=(Size& a, const Size& b) { return a = a * b; }

/// A shape or a list of strides: `{2, x.size(0), -1}`, or a vector of integers.
class Sizes : public std::vector<Size> {
 public:
  Sizes() = default;
  Sizes(std::initializer_list<Size> sizes) : vector(sizes) {}
  Sizes(std::vector<Size> sizes) : vector(std::move(sizes)) {}
  Sizes(const std::vector<int64_t>& sizes) : vector(sizes.begin(), sizes.end()) {}

  /// As plain integers, each of which is then guarded.
  std::vector<int64_t> vec() const { return {begin(), end()}; }
};

bool operator==(const Sizes& a, const Sizes& b);

/// Printing adds no guard: inside `compile` it shows the values of the call being traced.
std::ostream& operator<<(std::ostream& stream, const Size& size);
std::ostream& operator<<(std::ostream& stream, const Sizes& sizes);

}  // namespace hagane
