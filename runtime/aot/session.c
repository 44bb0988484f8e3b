#include "runtime/aot/session.h"

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { kMostThreads = 1024 };

static _Thread_local char last_error[512];

HaganeStatus hagane_fail(HaganeStatus status, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(last_error, sizeof(last_error), format, arguments);
  va_end(arguments);
  return status;
}

const char* hagane_last_error(void) { return last_error; }

static int usable_cpus(void) {
  cpu_set_t mask;
  return sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask) : 1;
}

static HaganeStatus fill_session(HaganeSession* session, const char* weights_path, HaganeOptions options) {
  const struct AotDescription* const description = session->model->description;
  session->inputs = calloc(description->arguments + description->weight_offsets.count + 1, sizeof(void*));
  session->workspaces = calloc(description->programs, sizeof(Workspace));
  session->team = hagane_start_team(options.threads > 0 ? options.threads : usable_cpus());
  if (session->inputs == NULL || session->workspaces == NULL || session->team == NULL)
    return hagane_fail(HAGANE_OUT_OF_MEMORY, "out of memory");
  return hagane_map_weights(session, weights_path, options.skip_checksum);
}

HaganeStatus hagane_open(const HaganeModel* model, const char* weights_path, const HaganeOptions* options,
                         HaganeSession** session) {
  if (session != NULL) *session = NULL;
  if (model == NULL || weights_path == NULL || session == NULL)
    return hagane_fail(HAGANE_BAD_ARGUMENT, "only the options may be null");
  const HaganeOptions chosen = options != NULL ? *options : (HaganeOptions){0};
  if (chosen.threads < 0 || chosen.threads > kMostThreads)
    return hagane_fail(HAGANE_BAD_ARGUMENT, "threads must be from 0 to %d, not %d", kMostThreads, chosen.threads);
  if (model->description->version != HAGANE_AOT_VERSION) {
    return hagane_fail(HAGANE_WRONG_VERSION, "the object is of version %lld, and this runtime reads version %d",
                       (long long)model->description->version, HAGANE_AOT_VERSION);
  }
  HaganeStatus status = hagane_check_cpu(model);
  if (status != HAGANE_OK) return status;

  HaganeSession* const made = calloc(1, sizeof(HaganeSession));
  if (made == NULL) return hagane_fail(HAGANE_OUT_OF_MEMORY, "out of memory");
  made->model = model;
  status = fill_session(made, weights_path, chosen);
  if (status == HAGANE_OK) {
    *session = made;
  } else {
    hagane_close(made);
  }
  return status;
}

void hagane_close(HaganeSession* session) {
  if (session == NULL) return;
  const struct AotDescription* const description = session->model->description;
  hagane_stop_team(session->team);
  if (session->weights != NULL) munmap(session->weights, description->weights.bytes);
  for (int64_t i = 0; session->workspaces != NULL && i < description->programs; ++i) {
    free(session->workspaces[i].tables.data);
    free(session->workspaces[i].memory.data);
  }
  free(session->workspaces);
  free(session->inputs);
  free(session);
}
