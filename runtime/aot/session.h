// What the parts of the C runtime share.
#pragma once

#include "runtime/aot/hagane_runtime.h"
#include "runtime/aot/layout.h"
#include "runtime/aot/team.h"

/// runtime::Status
typedef struct KernelStatus {
  int64_t check;
  int64_t value;
  int64_t bound;
} KernelStatus;

typedef void (*Kernel)(void* const* buffers, const int64_t* symbols, int64_t task, void* scratch, KernelStatus* status);

struct HaganeModel {
  const struct AotDescription* description;
  const Kernel* kernels;
};

/// Aligned memory that grows to the most that a call has needed.
typedef struct Block {
  char* data;
  int64_t bytes;
} Block;

/// Each program has its own, since a region runs while the program around it waits.
typedef struct Workspace {
  Block tables;
  Block memory;
} Workspace;

struct HaganeSession {
  const HaganeModel* model;
  char* weights;
  void** inputs;  // the arguments of the call, then the weights
  HaganeTeam* team;
  Workspace* workspaces;
};

/// The part of the model's description at that offset.
static inline const void* part_at(const HaganeModel* model, int64_t offset) {
  return (const char*)model->description + offset;
}

/// Sets this thread's message, and gives `status`.
__attribute__((format(printf, 2, 3))) HaganeStatus hagane_fail(HaganeStatus status, const char* format, ...);

HaganeStatus hagane_check_cpu(const HaganeModel* model);
/// Fills in `weights`, and their addresses among `inputs`.
HaganeStatus hagane_map_weights(HaganeSession* session, const char* path, bool skip_checksum);

/// Sets `overflowed`, or leaves it.
int64_t hagane_evaluate(const HaganeModel* model, int64_t size, const int64_t* symbols, bool* overflowed);
HaganeStatus hagane_check_sizes(const HaganeModel* model, const struct AotProgram* program, const int64_t* symbols);
