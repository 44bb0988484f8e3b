#include "runtime/aot/call.h"

#include <stdlib.h>
#include <sys/mman.h>

static const int64_t kMostBytes = (int64_t)1 << 48;
static const int64_t kHugePage = 2 << 20;

static int64_t round_up(int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; }

static int64_t larger(int64_t a, int64_t b) { return a < b ? b : a; }

/// What it held is lost if it grows.
static HaganeStatus reserve(Block* block, int64_t bytes) {
  if (block->data != NULL && bytes <= block->bytes) return HAGANE_OK;
  const int64_t alignment = bytes >= kHugePage ? kHugePage : 64;
  free(block->data);
  block->bytes = round_up(larger(bytes, 1), alignment);
  block->data = aligned_alloc(alignment, block->bytes);
  if (block->data == NULL) return hagane_fail(HAGANE_OUT_OF_MEMORY, "out of memory for %lld bytes", (long long)bytes);
  if (alignment == kHugePage) madvise(block->data, block->bytes, MADV_HUGEPAGE);
  return HAGANE_OK;
}

/// Evaluates the program's sizes, and finds memory for them.
static HaganeStatus prepare_call(Call* call, const struct AotProgram* program) {
  const HaganeModel* const model = call->session->model;
  Workspace* const workspace = &call->session->workspaces[program->number];
  const int threads = hagane_team_size(call->session->team);
  const int64_t table_bytes = threads * sizeof(Cursor) + program->steps.count * sizeof(Progress) +
                              program->arena_offsets.count * sizeof(int64_t);
  HaganeStatus status = reserve(&workspace->tables, table_bytes);
  if (status != HAGANE_OK) return status;
  memset(workspace->tables.data, 0, table_bytes);
  call->cursors = (Cursor*)workspace->tables.data;
  call->progress = (Progress*)(call->cursors + threads);
  call->offsets = (int64_t*)(call->progress + program->steps.count);

  bool overflowed = false;
  const int64_t* const offsets = part_at(model, program->arena_offsets.offset);
  for (int64_t i = 0; i < program->arena_offsets.count; ++i)
    call->offsets[i] = hagane_evaluate(model, offsets[i], call->symbols, &overflowed);
  int64_t tickets = 0;
  int64_t most_tasks = 1;
  int64_t scratch_bytes = 0;
  for (int64_t i = 0; i < program->steps.count; ++i) {
    const struct AotStep* const step = &call->steps[i];
    const int64_t tasks = hagane_evaluate(model, step->tasks, call->symbols, &overflowed);
    if (tasks <= 0) continue;
    call->progress[i].tasks = tasks;
    call->progress[i].first_ticket = tickets;
    overflowed |= __builtin_add_overflow(tickets, tasks, &tickets);
    most_tasks = larger(most_tasks, tasks);
    scratch_bytes = larger(scratch_bytes, hagane_evaluate(model, step->scratch_bytes, call->symbols, &overflowed));
    call->table_bytes = larger(call->table_bytes, round_up(step->buffers.count * sizeof(void*), 64));
  }
  const int64_t arena_bytes = hagane_evaluate(model, program->arena_bytes, call->symbols, &overflowed);
  if (overflowed || larger(tickets, larger(scratch_bytes, arena_bytes)) > kMostBytes)
    return hagane_fail(HAGANE_BAD_ARGUMENT, "the sizes are too large");

  call->seats = most_tasks < threads ? (int)most_tasks : threads;
  call->seat_bytes = call->table_bytes + round_up(scratch_bytes, 64);
  status = reserve(&workspace->memory, call->seats * call->seat_bytes + arena_bytes);
  call->memory = workspace->memory.data;
  return status;
}

static HaganeStatus run_program(HaganeSession* session, int64_t offset, void* const* inputs, void* const* outputs,
                                const int64_t* symbols);

static HaganeStatus invoke(const Call* call, const struct AotStep* step) {
  HaganeSession* const session = call->session;
  const struct AotInvocation* const invocation = part_at(session->model, step->invocation);
  void* const* const buffers = hagane_bind(call, step, 0);
  const int64_t* const sizes = part_at(session->model, invocation->sizes.offset);
  int64_t* const symbols = (int64_t*)scratch_of(call, 0);
  bool overflowed = false;
  for (int64_t i = 0; i < invocation->sizes.count; ++i)
    symbols[i] = hagane_evaluate(session->model, sizes[i], call->symbols, &overflowed);
  if (overflowed) return hagane_fail(HAGANE_BAD_ARGUMENT, "the sizes are too large");

  if (!invocation->is_loop) {
    const int64_t taken = invocation->regions[*(const uint8_t*)buffers[0] != 0 ? 0 : 1];
    return run_program(session, taken, buffers + 1, buffers + invocation->operands, symbols);
  }
  while (true) {
    uint8_t goes_on = 0;
    void* const flag = &goes_on;
    HaganeStatus status = run_program(session, invocation->regions[0], buffers, &flag, symbols);
    if (status != HAGANE_OK || goes_on == 0) return status;
    status = run_program(session, invocation->regions[1], buffers, NULL, symbols);
    if (status != HAGANE_OK) return status;
  }
}

static HaganeStatus run_program(HaganeSession* session, int64_t offset, void* const* inputs, void* const* outputs,
                                const int64_t* symbols) {
  const struct AotProgram* const program = part_at(session->model, offset);
  Call call = {.session = session,
               .steps = part_at(session->model, program->steps.offset),
               .inputs = inputs,
               .outputs = outputs,
               .symbols = symbols,
               .failed_ticket = INT64_MAX,
               .failure_mutex = PTHREAD_MUTEX_INITIALIZER};
  HaganeStatus status = hagane_check_sizes(session->model, program, symbols);
  if (status == HAGANE_OK) status = prepare_call(&call, program);
  // The team breaks up for each invocation, which needs the threads itself.
  for (int64_t first = 0; status == HAGANE_OK && first < program->steps.count;) {
    int64_t end = first;
    while (end < program->steps.count && call.steps[end].invocation == 0) ++end;
    status = end > first ? hagane_run_kernels(&call, first, end) : invoke(&call, &call.steps[end++]);
    first = end;
  }
  return status;
}

/// Only a tensor without elements may have no address.
static HaganeStatus check_addresses(const HaganeModel* model, const int64_t* sizes, const void* const* inputs,
                                    void* const* outputs) {
  const int64_t arguments = model->description->arguments;
  const int64_t* const counts = part_at(model, model->description->counts.offset);
  for (int64_t i = 0; i < model->description->counts.count; ++i) {
    if ((i < arguments ? inputs[i] : outputs[i - arguments]) != NULL) continue;
    bool overflowed = false;
    if (sizes != NULL && hagane_evaluate(model, counts[i], sizes, &overflowed) == 0) continue;
    return hagane_fail(HAGANE_BAD_ARGUMENT, "%s %lld is null", i < arguments ? "input" : "output",
                       (long long)(i < arguments ? i : i - arguments));
  }
  return HAGANE_OK;
}

HaganeStatus hagane_run(HaganeSession* session, const int64_t* sizes, const void* const* inputs, void* const* outputs) {
  if (session == NULL) return hagane_fail(HAGANE_BAD_ARGUMENT, "the session is null");
  const struct AotDescription* const description = session->model->description;
  if ((inputs == NULL && description->arguments > 0) || (outputs == NULL && description->output_shapes.count > 0))
    return hagane_fail(HAGANE_BAD_ARGUMENT, "the list of inputs or of outputs is null");
  const HaganeStatus status = check_addresses(session->model, sizes, inputs, outputs);
  if (status != HAGANE_OK) return status;
  for (int64_t i = 0; i < description->arguments; ++i) session->inputs[i] = (void*)inputs[i];
  return run_program(session, description->main, session->inputs, outputs, sizes);
}
