#pragma once

#include <memory>

#include "codegen/dump.h"
#include "codegen/lower/gpu/target.h"
#include "codegen/lower/target.h"
#include "codegen/tune/tuning.h"
#include "ir/graph.h"
#include "passes/pass_log.h"
#include "passes/plan.h"
#include "runtime/cuda/program.h"
#include "runtime/program.h"

namespace hagane::codegen {

struct Blueprint;

struct Compiled {
  std::shared_ptr<const runtime::Program> program;
  std::shared_ptr<const runtime::cuda::Program> cuda_program;  // in its place, for a GPU
  int kernels = 0;                                             // launches in the program
  int distinct_kernels = 0;
  // Of the distinct ones:
  int new_kernels = 0;    // those that LLVM or NVRTC compiled
  int disk_kernels = 0;   // those that the disk cache had; the rest were in memory
  int tuned_kernels = 0;  // those whose schedule is not the heuristic's
  double seconds = 0;
  std::vector<passes::LiveBuffer> at_peak = {};
  std::shared_ptr<const Blueprint> blueprint;  // what the program was linked from
};

/// The whole way from a graph, which may hold composites, to machine code for this CPU.
Compiled compile(ir::Graph graph, const passes::PassLog& log, const Tuning& tuning = {});
/// With the schedules of another target. They are right on any CPU, only slower.
Compiled compile(ir::Graph graph, const Target& target, const passes::PassLog& log, const Tuning& tuning = {});

/// What a GPU of this machine is, with cuBLASLt if that can be loaded, and without TF32.
gpu::Target cuda_target(int device);
/// For that GPU, which is not touched, so NVRTC is all that it needs. The first call loads the program.
Compiled compile(ir::Graph graph, const gpu::Target& target, int device, const passes::PassLog& log,
                 const Tuning& tuning = {});

}  // namespace hagane::codegen
