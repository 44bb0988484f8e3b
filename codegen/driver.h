#pragma once

#include <memory>
#include <string_view>

#include "ir/graph.h"
#include "passes/pass_log.h"
#include "runtime/program.h"

namespace hagane::codegen {

struct Compiled {
  std::shared_ptr<const runtime::Program> program;
  int kernels = 0;      // launches in the program
  int new_kernels = 0;  // those that were neither repeats nor found in the cache
  double seconds = 0;
};

/// A log that writes each stage as a numbered file into a new subfolder, named after `label`, of `directory` or else
/// of HAGANE_DUMP. With neither, it records nothing.
passes::PassLog open_dump(std::string_view directory, std::string_view label);

/// The whole way from a graph, which may hold composites, to machine code for this CPU.
Compiled compile(ir::Graph graph, passes::PassLog& log);

}  // namespace hagane::codegen
