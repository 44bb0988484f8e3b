// One run of a program. runtime/call.h and runtime/team_run.h are the same in C++, and give the reasons.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/aot/session.h"

/// How far one seat's shares of the tasks have been claimed.
typedef struct Cursor {
  _Alignas(64) _Atomic int64_t next;
} Cursor;

typedef struct Progress {
  int64_t tasks;
  int64_t first_ticket;  // tasks are numbered through the whole call
  _Atomic int64_t done;
} Progress;

typedef struct Call {
  HaganeSession* session;
  const struct AotStep* steps;
  void* const* inputs;
  void* const* outputs;
  const int64_t* symbols;

  Cursor* cursors;     // of each seat
  Progress* progress;  // of each step
  int64_t* offsets;

  int seats;
  char* memory;  // for each seat a table of addresses and scratch, and then the arena
  int64_t table_bytes;
  int64_t seat_bytes;

  int64_t first_step;  // of those that the team is running
  int64_t end_step;

  _Atomic int64_t failed_ticket;  // the lowest
  const struct AotStep* failed_step;
  KernelStatus failure;
  pthread_mutex_t failure_mutex;
} Call;

static inline char* scratch_of(const Call* call, int seat) {
  return call->memory + seat * call->seat_bytes + call->table_bytes;
}

/// The addresses of the step's buffers, which are valid until the next step is bound to this seat.
void* const* hagane_bind(const Call* call, const struct AotStep* step, int seat);

/// Runs steps that are no invocations, once all before them have finished.
HaganeStatus hagane_run_kernels(Call* call, int64_t first_step, int64_t end_step);
