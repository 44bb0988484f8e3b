#pragma once

#include <span>

#include "ir/kernel.h"

namespace hagane::command {

/// The least that a launch has to do.
struct Work {
  double bytes = 0;       // each element that it reads or writes counts once
  double operations = 0;  // multiplications and additions of its matrix products
};

Work work_of(const ir::Kernel& kernel, std::span<const int64_t> symbols);

}  // namespace hagane::command
