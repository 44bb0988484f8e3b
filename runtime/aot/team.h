// The threads of a session. runtime/thread_pool.h is the same in C++, and gives the reasons.
#pragma once

// NOLINTBEGIN(modernize-use-using): this is C, which a test includes in C++.
typedef struct HaganeTeam HaganeTeam;
typedef void (*HaganeWork)(void* context, int seat);
// NOLINTEND(modernize-use-using)

/// Null if there is no memory. The system may grant fewer threads than that, and the caller counts as one.
HaganeTeam* hagane_start_team(int threads);
void hagane_stop_team(HaganeTeam* team);
int hagane_team_size(const HaganeTeam* team);

/// Runs seat 0 here, invites the others, and returns once all who came have left. Any of them may stay away.
void hagane_run_team(HaganeTeam* team, int seats, HaganeWork work, void* context);

/// One turn of a loop that waits for another thread. `turns` counts those so far.
void hagane_wait_a_little(int* turns);
