#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "ir/diagnostics.h"

namespace hagane::codegen {

struct Carried;

/// Where a compile gets its schedules from. By default that is the heuristics alone.
struct Tuning {
  /// Time candidates for the kernels that the file has no answer for, and add what is found to it.
  bool search = false;
  /// For one program. With 0, it follows from how long a call takes.
  double seconds = 0;
  /// If it is empty, a search uses the one in the cache folder.
  std::string file;

  /// Takes the lines of progress and of the final table, which otherwise go to standard error.
  std::function<void(std::string_view line)> report;
  /// Called between measurements. It may throw, which ends the compile; what was found until then is in the file.
  std::function<void()> check_interrupt;

  /// Hold every call of the program against the interpreter, as HAGANE_VERIFY does.
  bool verify = false;

  /// What a saved program has brought along, and where to put what one is to take with it.
  const Carried* brought = nullptr;
  Carried* to_take = nullptr;
};

/// Refuses a budget that is negative, not finite or of no use.
void check_tuning(const Tuning& tuning, const ir::Origin& origin);

}  // namespace hagane::codegen
