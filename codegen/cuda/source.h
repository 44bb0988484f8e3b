#pragma once

#include <string>
#include <vector>

#include "codegen/lower/gpu/lower.h"

namespace hagane::codegen::cuda {

/// One `extern "C" __global__` function. It runs on a line of `tasks` blocks of `threads` threads, with the scratch as
/// dynamic shared memory. Its parameters are 8 bytes each, and come in the order of these fields.
///
/// In place of its buffers and symbols, a bundle takes one table. It has a row for each member, with the number of its
/// first block and then those.
struct Entry {
  std::string name;
  std::vector<int> buffers = {};  // a pointer to each
  std::vector<int> symbols = {};  // the value of each
  bool takes_round = false;
  /// Then two more: the address of the device's Status, and a number that a failed check adds to its own.
  ///
  ///     struct Report { i64 check, value, bound; };     // in the host's memory. `check` is written last
  ///     struct Status { u64 failed; Report* report; };  // in the device's. Whoever sets `failed` writes the report
  bool takes_status = false;
};

/// Self-contained CUDA C, for C++17 and `--fmad=false`.
struct Source {
  std::string text;
  std::vector<Entry> entries;  // for each Function among the steps
};

struct SourceOptions {
  std::string name = "kernel";  // an identifier, with which those of the entries start
  /// The functions do nothing while a failure is unreported. That is for those which write the user's memory.
  bool yields_to_failure = false;
  int members = 0;       // of a bundle
  bool origins = false;  // comments give the user's source lines
};

Source print(const gpu::Lowered& lowered, const SourceOptions& options);

}  // namespace hagane::codegen::cuda
