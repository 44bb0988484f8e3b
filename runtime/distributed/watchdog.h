// Some waits cannot be given up: those inside MPI and NCCL, and those of a GPU. A thread that runs only while there are
// any ends the process with a message when one outlasts the timeout, and the launcher then ends the other ranks.
#pragma once

#include <functional>
#include <string>

namespace hagane::runtime::distributed {

/// How many seconds a rank waits for the others.
double timeout();
void set_timeout(double seconds);

/// The watchdog's thread calls `has_ended` from time to time until it is true. If it throws, that ends the process too.
/// `what` ends the sentence "a rank has waited 600 s ".
void watch(std::string what, std::function<bool()> has_ended);

/// Runs `action`, which blocks.
void run_watched(std::string what, const std::function<void()>& action);

/// Without running what is registered for the exit.
[[noreturn]] void abort_rank(const std::string& message);

}  // namespace hagane::runtime::distributed
