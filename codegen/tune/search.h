#pragma once

#include <deque>
#include <functional>
#include <set>

#include "codegen/compile_kernels.h"
#include "codegen/tune/workbench.h"

namespace hagane::codegen {

/// Looks for a faster schedule of one kernel, by changing one decision at a time. It knows nothing of what they mean.
///
/// Candidates are first timed briefly. The fastest takes over only if it then beats the best so far in most of a series
/// of paired measurements, gives the heuristic's results, and beats the heuristic in a second series.
class Search {
 public:
  /// Compiles the heuristic's schedule. It goes on from `earlier`, which another search has found.
  Search(const ir::Kernel& kernel, const Workload& workload, const Choices& earlier);

  /// Gives the seconds of a launch with the heuristic's schedule.
  double weigh(Judge& judge);
  /// Makes these the next candidate. Those that the kernel has no use for are left out.
  void suggest(const Choices& choices) { untried_.push_front({{}, choices}); }
  /// Tries a few candidates, and tells whether one took over. Once `must_stop` is true, it measures no more.
  bool step(Judge& judge, const std::function<bool()>& must_stop);
  bool is_complete() const { return untried_.empty(); }

  const KernelCode& heuristic() const { return *heuristic_.code; }
  const Choices& choices() const { return best_.choices; }
  /// The heuristic's time over that of the best, as it was last measured.
  double speedup() const { return speedup_; }
  int tried() const { return tried_; }
  /// The candidates that could not be compiled or gave other results. Each is a bug in the compiler.
  int rejected() const { return rejected_; }

 private:
  struct Candidate {
    Choices choices;
    std::vector<Decision> decisions;
    std::vector<ir::loop::Function> functions;  // until it is compiled
    std::shared_ptr<const KernelCode> code;
    double seconds = 0;
  };

  struct Move {
    std::string decision;  // that it changes, unless it was suggested
    Choices choices;
  };

  void lower(Candidate& candidate) const;
  static void compile(Candidate& candidate);
  bool is_new(const Candidate& candidate);
  std::vector<Candidate> next_candidates();
  void list_neighbours();
  bool takes_over(const Candidate& candidate, Judge& judge, const std::function<bool()>& must_stop);

  const ir::Kernel& kernel_;
  const Workload& workload_;
  Candidate heuristic_;
  Candidate best_;
  std::deque<Move> untried_;
  std::set<std::vector<Digest>> seen_;  // different choices often give the same code
  double speedup_ = 1;
  int tried_ = 0;
  int rejected_ = 0;
};

}  // namespace hagane::codegen
