#include "runtime/aot/call.h"

void* const* hagane_bind(const Call* call, const struct AotStep* step, int seat) {
  const struct AotBuffer* const buffers = part_at(call->session->model, step->buffers.offset);
  void** const table = (void**)(call->memory + seat * call->seat_bytes);
  char* const arena = call->memory + call->seats * call->seat_bytes;
  for (int64_t i = 0; i < step->buffers.count; ++i) {
    const int64_t index = buffers[i].index;
    switch (buffers[i].space) {
      case kAotInput: table[i] = call->inputs[index]; break;
      case kAotOutput: table[i] = call->outputs[index]; break;
      case kAotArena: table[i] = arena + call->offsets[index]; break;
      default: table[i] = scratch_of(call, seat) + call->offsets[index];
    }
  }
  return table;
}

static void run_band(const Call* call, const struct AotBand* band, void* const* buffers, int64_t task, char* scratch) {
  const HaganeModel* const model = call->session->model;
  const struct AotBandPart* const parts = part_at(model, band->parts.offset);
  bool overflowed = false;  // none of these is larger than the sizes that the call began with
  char* const rest = scratch + hagane_evaluate(model, band->shared_bytes, call->symbols, &overflowed);
  const int64_t strands = hagane_evaluate(model, band->strands, call->symbols, &overflowed);
  const int64_t blocks = hagane_evaluate(model, band->blocks, call->symbols, &overflowed);
  int64_t* const symbols = (int64_t*)rest;
  for (int64_t i = 0; i < band->first_symbol; ++i) symbols[i] = call->symbols[i];
  symbols[band->first_symbol] = task / strands;
  for (int64_t block = blocks - 1 - task % strands; block >= 0; block -= strands) {
    symbols[band->first_symbol + 1] = block;
    for (const struct AotBandPart* part = parts; part != parts + band->parts.count; ++part) {
      KernelStatus never_set;
      const int64_t tasks = hagane_evaluate(model, part->tasks, symbols, &overflowed);
      for (int64_t i = 0; i < tasks; ++i)
        model->kernels[part->kernel](buffers + part->first_buffer, symbols, i, rest + band->symbol_bytes, &never_set);
    }
  }
}

static KernelStatus run_task(const Call* call, const struct AotStep* step, void* const* buffers, int64_t task,
                             char* scratch) {
  const HaganeModel* const model = call->session->model;
  KernelStatus status = {0};
  if (step->band != 0) {
    run_band(call, part_at(model, step->band), buffers, task, scratch);
  } else if (step->members.count > 0) {
    const struct AotMember* member = part_at(model, step->members.offset);
    member += step->members.count - 1;
    while (member->first_task > task) --member;
    model->kernels[step->kernel](buffers + member->first_buffer, part_at(model, member->symbols.offset),
                                 task - member->first_task, scratch, &status);
  } else {
    model->kernels[step->kernel](buffers, call->symbols, task, scratch, &status);
  }
  return status;
}

static void run_ticket(Call* call, int64_t step, void* const* buffers, int64_t ticket, int seat) {
  if (atomic_load_explicit(&call->failed_ticket, memory_order_relaxed) < ticket) return;
  const KernelStatus status =
      run_task(call, &call->steps[step], buffers, ticket - call->progress[step].first_ticket, scratch_of(call, seat));
  if (status.check == 0) return;
  pthread_mutex_lock(&call->failure_mutex);
  if (ticket < call->failed_ticket) {
    call->failed_ticket = ticket;
    call->failed_step = &call->steps[step];
    call->failure = status;
  }
  pthread_mutex_unlock(&call->failure_mutex);
}

/// The next unclaimed ticket in [begin, end), or -1.
static int64_t claim(Cursor* cursor, int64_t begin, int64_t end) {
  int64_t seen = atomic_load_explicit(&cursor->next, memory_order_relaxed);
  while (true) {
    const int64_t ticket = seen > begin ? seen : begin;
    if (ticket >= end) return -1;
    if (atomic_compare_exchange_weak(&cursor->next, &seen, ticket + 1)) return ticket;
  }
}

/// Takes this seat's share of the step, and then what is left of the others'. Gives how many tasks that was.
static int64_t work_on(Call* call, int64_t step, int seat) {
  void* const* const buffers = hagane_bind(call, &call->steps[step], seat);
  const int64_t tasks = call->progress[step].tasks;
  const int64_t first = call->progress[step].first_ticket;
  if (tasks == 1) {
    run_ticket(call, step, buffers, first, seat);
    return 1;
  }
  int64_t done = 0;
  for (int distance = 0; distance < call->seats; ++distance) {
    const int owner = (seat + distance) % call->seats;
    const int64_t begin = first + (tasks * owner + call->seats - 1) / call->seats;
    const int64_t end = first + (tasks * (owner + 1) + call->seats - 1) / call->seats;
    for (int64_t ticket = claim(&call->cursors[owner], begin, end); ticket >= 0; ++done) {
      run_ticket(call, step, buffers, ticket, seat);
      ticket = claim(&call->cursors[owner], begin, end);
    }
  }
  return done;
}

static void walk_steps(void* context, int seat) {
  Call* const call = context;
  int64_t finished = call->first_step;
  for (int64_t step = call->first_step; step < call->end_step; ++step) {
    const int64_t tasks = call->progress[step].tasks;
    if (tasks == 0 || (tasks == 1 && seat != 0)) continue;
    for (; finished < call->steps[step].after; ++finished) {
      const Progress* const awaited = &call->progress[finished];
      for (int turns = 0; awaited->done != awaited->tasks;) hagane_wait_a_little(&turns);
    }
    call->progress[step].done += work_on(call, step, seat);
  }
}

static HaganeStatus report_failure(const Call* call) {
  const HaganeModel* const model = call->session->model;
  const struct AotCheck* check = part_at(model, call->failed_step->checks.offset);
  while (check->id != call->failure.check) ++check;
  const char* const op = part_at(model, check->op);
  const char* const place = part_at(model, check->place);
  if (check->is_division) return hagane_fail(HAGANE_FAILED_CHECK, "%sinteger division by zero%s", op, place);
  return hagane_fail(HAGANE_FAILED_CHECK, "%sindex %lld is out of range for size %lld%s", op,
                     (long long)call->failure.value, (long long)call->failure.bound, place);
}

HaganeStatus hagane_run_kernels(Call* call, int64_t first_step, int64_t end_step) {
  call->first_step = first_step;
  call->end_step = end_step;
  bool is_parallel = false;
  for (int64_t step = first_step; step < end_step; ++step) is_parallel |= call->progress[step].tasks > 1;
  hagane_run_team(call->session->team, is_parallel ? call->seats : 1, walk_steps, call);
  return call->failed_step != NULL ? report_failure(call) : HAGANE_OK;
}
