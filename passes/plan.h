#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/kernel.h"
#include "passes/band.h"
#include "passes/bundle.h"
#include "passes/processor.h"

namespace hagane::passes {

/// Where a buffer lies while a program runs.
struct Placement {
  enum class Space : uint8_t { Input, Output, Arena, Band };

  Space space = Space::Arena;
  int index = 0;        // of the input or output
  ir::Expr offset = 0;  // bytes into the arena or into the memory of a band's piece
};

struct Launch {
  ir::Kernel kernel;
  std::vector<Placement> buffers = {};     // one for each of the kernel's; several may be the same memory
  std::vector<int> values = {};            // what each of those holds: a number that ties its writer to its readers
  int after = 0;                           // it may start once this many leading launches have finished
  std::vector<std::string> refusals = {};  // which producers it was not fused with, and why
  std::optional<Band> band = {};           // the one that starts here. Its launches all have the same `after`
  std::optional<Bundle> bundle = {};       // with one, `buffers` and `values` list those of each member in turn
};

/// A buffer that takes memory when the arena is fullest.
struct LiveBuffer {
  ir::Expr bytes;
  ir::Origin origin;
  int output = -1;  // or else it is in the arena
};

/// What one of the numbers in `Launch::values` stands for.
struct PlannedValue {
  Placement placement;   // of its first element
  ir::NodeId node = -1;  // whose elements it has, in row-major order, once its last writer has run
  int base = -1;         // a value whose elements it has wherever its writer stores nothing
  int owner = -1;        // the first of the values that take turns in its memory
  ir::Expr bytes = 0;
};

/// A graph as a sequence of kernels over planned memory. A launch that writes an input waits for every earlier
/// launch that can fail.
struct Plan {
  std::vector<Launch> launches;
  ir::Expr arena_bytes;
  std::vector<int64_t> hints;  // typical values of the symbols, those of bands and bundles included
  std::vector<LiveBuffer> at_peak = {};
  std::vector<PlannedValue> values = {};
};

/// Fuses a graph of primitives into kernels, orders them and places their buffers.
Plan plan(const ir::Graph& graph, Processor processor = Processor::Cpu);

/// Each launch with its kernel, buffers, source lines and refused fusions.
std::string to_string(const Plan& plan);

}  // namespace hagane::passes
