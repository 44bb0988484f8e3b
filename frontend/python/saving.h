#pragma once

#include <nanobind/nanobind.h>

namespace hagane::python {

/// Defines `save_program`, which writes the file of frontend/export/saved_program.h.
void bind_saving(nanobind::module_& module);

}  // namespace hagane::python
