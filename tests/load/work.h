// Work whose answers the host knows, and processes to do it in.
#pragma once

#include <sys/wait.h>

#include <csignal>
#include <cstdio>

#include "tests/frontend/checks.h"

/// Compiles a function whose kernel no other `number` has, calls it, and says whether the answer is right.
inline bool compiles_rightly(int number, const hg::CompileOptions& options = {}, int64_t size = 40) {
  const auto function = hg::compile([&](const Tensor& x) { return hg::relu(x - 3) * 2 + number; }, options);
  const Values answer = values(function(counting({size})));
  for (int64_t i = 0; i < size; ++i) {
    if (answer.at(i) != static_cast<double>(std::max<int64_t>(i - 3, 0) * 2 + number)) return false;
  }
  return true;
}

/// The same without `compile`, and through the tape.
inline bool differentiates_rightly(int number) {
  const Tensor x = counting({3}).requires_grad_();
  (x * x * number).sum().backward();
  return values(x.grad()) == Values{0, 2.0 * number, 4.0 * number};
}

/// The child ends with 0 if `work` gives true, and is killed if it hangs.
inline pid_t fork_to(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child != 0) return child;
  for (const int fatal : {SIGALRM, SIGABRT, SIGSEGV}) std::signal(fatal, SIG_DFL);  // or Catch2 would report them
  alarm(120);
  try {
    _exit(work() ? 0 : 1);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "a child failed: %s\n", error.what());
    _exit(2);
  }
}

inline int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}
