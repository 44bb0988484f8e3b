// How the IR's small values look in Python: a dtype is its short name, and a size is an int or an Expr.
#pragma once

#include <nanobind/nanobind.h>

#include "ir/attributes.h"

namespace hagane::python {

namespace nb = nanobind;

DType to_dtype(nb::handle name);
ir::Expr to_size(nb::handle size);
ir::Shape to_shape(nb::handle sizes);
ir::Attributes to_attributes(const nb::dict& attributes);

/// A constant becomes an int, so static shapes are plain tuples of ints.
nb::object from_size(const ir::Expr& size);
nb::tuple from_shape(const ir::Shape& shape);

/// Defines the class Expr and the functions on sizes.
void bind_sizes(nb::module_& module);

}  // namespace hagane::python
