#include "frontend/python/conversions.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <type_traits>

namespace hagane::python {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Literal;
using ir::Shape;

[[noreturn]] void refuse_symbolic(const Expr& size) {
  throw Error(fmt::format("needs a fixed number where it has the symbolic size {}", size));
}

using ir::CalleeRef;

template <class T>
T to_number(nb::handle number) {
  T result{};
  if (nb::isinstance<Expr>(number)) refuse_symbolic(nb::cast<const Expr&>(number));
  if (!nb::try_cast(number, result)) throw Error(fmt::format("cannot use {} here", nb::repr(number).c_str()));
  return result;
}

/// From a pair of a dtype and a number.
ir::Literal to_literal(nb::handle pair) {
  const DType dtype = to_dtype(pair[0]);
  const nb::object number = pair[1];
  if (nb::isinstance<nb::float_>(number)) return {dtype, nb::cast<double>(number)};
  return {dtype, to_number<int64_t>(number)};
}

template <class T>
T to_attribute(nb::handle value) {
  if constexpr (std::is_same_v<T, DType>) {
    return to_dtype(value);
  } else if constexpr (std::is_same_v<T, ir::Literal>) {
    return to_literal(value);
  } else if constexpr (std::is_same_v<T, Expr>) {
    return to_size(value);
  } else if constexpr (std::is_same_v<T, CalleeRef>) {
    ir::internal_error("Python cannot make a callee");
  } else if constexpr (std::is_arithmetic_v<T>) {
    return to_number<T>(value);
  } else {
    T items;
    for (const nb::handle item : value) items.push_back(to_attribute<typename T::value_type>(item));
    return items;
  }
}

ir::Attribute to_attribute(std::string_view key, nb::handle value) {
#define HAGANE_CONVERT(constant, name, Type) \
  if (key == (name)) return ir::attr::constant(to_attribute<Type>(value));
  HAGANE_ATTRIBUTES(HAGANE_CONVERT)
#undef HAGANE_CONVERT
  ir::internal_error(fmt::format("there is no attribute '{}'", key));
}

/// Defines `a OP b` for an Expr on either side. Beside anything but a size it leaves the matter to that operand.
void bind_operator(nb::class_<Expr>& type, const std::string& name, Expr (*apply)(const Expr&, const Expr&)) {
  for (const bool reflected : {false, true}) {
    const std::string method = fmt::format("__{}{}__", reflected ? "r" : "", name);
    type.def(method.c_str(), [=](const Expr& self, nb::handle other) {
      if (nb::isinstance<nb::float_>(other)) refuse_symbolic(self);
      if (!nb::isinstance<Expr>(other) && !nb::isinstance<nb::int_>(other)) return nb::borrow(Py_NotImplemented);
      return from_size(reflected ? apply(to_size(other), self) : apply(self, to_size(other)));
    });
  }
}

}  // namespace

DType to_dtype(nb::handle name) {
  const std::optional<DType> dtype = ir::parse_dtype(nb::cast<std::string_view>(name));
  if (!dtype) ir::internal_error("a dtype has an unknown name");
  return *dtype;
}

Expr to_size(nb::handle size) {
  return nb::isinstance<Expr>(size) ? nb::cast<const Expr&>(size) : Expr(to_number<int64_t>(size));
}

ir::Shape to_shape(nb::handle sizes) { return to_attribute<ir::Shape>(sizes); }

ir::Attributes to_attributes(const nb::dict& attributes) {
  std::vector<ir::Attribute> items;
  for (const auto [name, value] : attributes) items.push_back(to_attribute(nb::cast<std::string_view>(name), value));
  return ir::Attributes(std::move(items));
}

nb::object from_size(const Expr& size) { return size.is_constant() ? nb::cast(size.constant()) : nb::cast(size); }

nb::tuple from_shape(const ir::Shape& shape) {
  nb::list sizes;
  for (const Expr& size : shape) sizes.append(from_size(size));
  return nb::tuple(sizes);
}

void bind_sizes(nb::module_& module) {
  nb::class_<Expr> type(module, "Expr");
  bind_operator(type, "add", ir::operator+);
  bind_operator(type, "sub", ir::operator-);
  bind_operator(type, "mul", ir::operator*);
  bind_operator(type, "floordiv", ir::floor_div);
  bind_operator(type, "mod", ir::mod);
  type.def("__neg__", [](const Expr& self) { return -self; });
  type.def("__repr__", [](const Expr& self) { return to_string(self); });
  type.def("at", [](const Expr& self, const std::vector<int64_t>& symbols) { return evaluate(self, symbols); });
  type.def("__hash__", [](const Expr& self) { return static_cast<int64_t>(self.hash()); });
  type.def(
      "__eq__",
      [](const Expr& self, nb::handle other) { return nb::isinstance<Expr>(other) && to_size(other) == self; },
      nb::arg().none());
  // Python must never branch on a value that is known only at run time.
  for (const char* method : {"__bool__", "__index__", "__float__", "__lt__", "__le__", "__gt__", "__ge__"}) {
    type.def(method, [](const Expr& self, const nb::args&) { refuse_symbolic(self); });
  }

  module.def("minimum", [](nb::handle a, nb::handle b) { return from_size(min(to_size(a), to_size(b))); });
  module.def("maximum", [](nb::handle a, nb::handle b) { return from_size(max(to_size(a), to_size(b))); });
  module.def("prove_le", [](nb::handle a, nb::handle b) { return prove_le(to_size(a), to_size(b)); });
}

}  // namespace hagane::python
