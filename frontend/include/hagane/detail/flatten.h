#pragma once

// How `compile` takes the arguments and results of a function apart and puts them together.

#include <hagane/detail/recycling.h>
#include <hagane/tensor.h>

#include <tuple>
#include <utility>
#include <variant>

namespace hagane::detail {

/// One leaf of an argument or a result. The length of a vector and the presence of an optional are leaves too.
using Item = std::variant<int64_t, double, Tensor, Size, Scalar>;
using Items = std::vector<Item, Recycling<Item>>;

/// A leaf of an argument, borrowed for the length of a call.
struct Argument {
  std::variant<int64_t, double, const Tensor*, const Size*, const Scalar*> value;
  int position;  // of the parameter that it is part of
};

template <class T>
concept Traceable = std::same_as<T, Tensor> || std::same_as<T, Size> || std::same_as<T, Scalar>;
template <class T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
template <class T>
concept Vector = std::derived_from<T, std::vector<typename T::value_type>>;
template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };

/// A class that is made of such leaves has them as a `parts_`, and befriends this.
struct Parts {
  template <class T>
  static auto of(T& value) -> decltype((value.parts_)) {
    return value.parts_;
  }
};
template <class T>
concept HasParts = requires(T& value) { Parts::of(value); };

/// Calls `visit` with each leaf of `value`.
template <class T, class Visit>
void flatten_value(const T& value, const Visit& visit) {
  if constexpr (Traceable<T>) {
    visit(value);
  } else if constexpr (std::derived_from<T, Tensor>) {
    visit(static_cast<const Tensor&>(value));
  } else if constexpr (std::floating_point<T>) {
    visit(static_cast<double>(value));
  } else if constexpr (std::integral<T> || std::is_enum_v<T>) {
    visit(static_cast<int64_t>(value));
  } else if constexpr (Optional<T>) {
    visit(static_cast<int64_t>(value.has_value()));
    if (value) flatten_value(*value, visit);
  } else if constexpr (Vector<T>) {
    visit(static_cast<int64_t>(value.size()));
    for (const typename T::value_type& element : value) flatten_value(element, visit);
  } else if constexpr (HasParts<T>) {
    flatten_value(Parts::of(value), visit);
  } else {
    static_assert(TupleLike<T>, "compiled functions take and give tensors, scalars, vectors, tuples and optionals");
    std::apply([&](const auto&... elements) { (flatten_value(elements, visit), ...); }, value);
  }
}

/// Moves leaves out from `next` onwards to make a T.
template <class T>
T unflatten_value(Item*& next) {
  if constexpr (Traceable<T>) {
    return std::get<T>(std::move(*next++));
  } else if constexpr (std::derived_from<T, Tensor>) {
    T handle;
    handle = unflatten_value<Tensor>(next);
    return handle;
  } else if constexpr (std::floating_point<T>) {
    return static_cast<T>(std::get<double>(*next++));
  } else if constexpr (std::integral<T> || std::is_enum_v<T>) {
    return static_cast<T>(std::get<int64_t>(*next++));
  } else if constexpr (Optional<T>) {
    return unflatten_value<bool>(next) ? T(unflatten_value<typename T::value_type>(next)) : T();
  } else if constexpr (Vector<T>) {
    T elements;
    for (auto left = unflatten_value<int64_t>(next); left > 0; --left) {
      elements.push_back(unflatten_value<typename T::value_type>(next));
    }
    return elements;
  } else if constexpr (HasParts<T>) {
    T whole;
    Parts::of(whole) = unflatten_value<std::decay_t<decltype(Parts::of(whole))>>(next);
    return whole;
  } else {
    return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return T{unflatten_value<std::tuple_element_t<kIndex, T>>(next)...};
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  }
}

}  // namespace hagane::detail
