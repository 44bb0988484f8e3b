#include "runtime/aot/team.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

enum { kSpinsBeforeYielding = 1000, kTurnsBeforeParking = 3000 };
enum { kIdle, kInvited, kWorking };

typedef struct Worker {
  _Alignas(64) atomic_int state;
  int seat;
  pthread_t thread;
  HaganeTeam* team;
} Worker;

struct HaganeTeam {
  HaganeWork work;
  void* context;
  atomic_uint announcements;
  atomic_int sleepers;
  atomic_bool is_stopping;
  pthread_mutex_t mutex;
  pthread_cond_t wake;
  pid_t process;  // a forked child has none of its threads, and may find the mutex locked
  int helpers;
  Worker workers[];
};

void hagane_wait_a_little(int* turns) {
  if (*turns < kTurnsBeforeParking) ++*turns;
  if (*turns > kSpinsBeforeYielding) {
    sched_yield();
    return;
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

static void announce(HaganeTeam* team) {
  ++team->announcements;
  if (team->sleepers == 0 || team->process != getpid()) return;
  pthread_mutex_lock(&team->mutex);
  pthread_cond_broadcast(&team->wake);
  pthread_mutex_unlock(&team->mutex);
}

static unsigned next_announcement(HaganeTeam* team, unsigned seen) {
  for (int turns = 0; team->announcements == seen && turns < kTurnsBeforeParking;) hagane_wait_a_little(&turns);
  if (team->announcements != seen) return team->announcements;
  pthread_mutex_lock(&team->mutex);
  ++team->sleepers;
  while (team->announcements == seen) pthread_cond_wait(&team->wake, &team->mutex);
  --team->sleepers;
  pthread_mutex_unlock(&team->mutex);
  return team->announcements;
}

static void* serve(void* argument) {
  Worker* const self = argument;
  HaganeTeam* const team = self->team;
  for (unsigned seen = 0; !team->is_stopping;) {
    seen = next_announcement(team, seen);
    int invited = kInvited;
    if (!atomic_compare_exchange_strong(&self->state, &invited, kWorking)) continue;
    team->work(team->context, self->seat);
    self->state = kIdle;
  }
  return NULL;
}

/// Leaves only those of a thread's own faults and of profilers, and gives the mask as it was.
static sigset_t block_signals(void) {
  const int own[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF};
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  for (size_t i = 0; i < sizeof(own) / sizeof(own[0]); ++i) sigdelset(&blocked, own[i]);
  pthread_sigmask(SIG_BLOCK, &blocked, &previous);
  return previous;
}

HaganeTeam* hagane_start_team(int threads) {
  HaganeTeam* const team = aligned_alloc(_Alignof(HaganeTeam), sizeof(HaganeTeam) + threads * sizeof(Worker));
  if (team == NULL) return NULL;
  *team = (HaganeTeam){.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER, .process = getpid()};
  const sigset_t previous = block_signals();
  for (; team->helpers < threads - 1; ++team->helpers) {
    Worker* const worker = &team->workers[team->helpers];
    *worker = (Worker){.state = kIdle, .seat = team->helpers + 1, .team = team};
    if (pthread_create(&worker->thread, NULL, serve, worker) != 0) break;
  }
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return team;
}

void hagane_stop_team(HaganeTeam* team) {
  if (team == NULL) return;
  team->is_stopping = true;
  announce(team);
  for (int i = 0; i < team->helpers && team->process == getpid(); ++i) pthread_join(team->workers[i].thread, NULL);
  free(team);
}

int hagane_team_size(const HaganeTeam* team) { return team->helpers + 1; }

void hagane_run_team(HaganeTeam* team, int seats, HaganeWork work, void* context) {
  team->work = work;
  team->context = context;
  for (int i = 0; i < seats - 1; ++i) team->workers[i].state = kInvited;
  if (seats > 1) announce(team);
  work(context, 0);
  for (int i = 0; i < seats - 1; ++i) {
    int unanswered = kInvited;
    if (atomic_compare_exchange_strong(&team->workers[i].state, &unanswered, kIdle)) continue;
    for (int turns = 0; team->workers[i].state != kIdle;) hagane_wait_a_little(&turns);
  }
}
