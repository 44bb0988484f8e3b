#pragma once

#include <deque>
#include <functional>
#include <set>

#include "codegen/tune/workbench.h"

namespace hagane::codegen {

/// Looks for a faster schedule of one kernel, by changing one decision at a time. It knows nothing of what they mean.
///
/// Candidates are first timed briefly. The fastest takes over only if it then beats the best so far in most of a series
/// of paired measurements, gives the heuristic's results, and beats the heuristic in a second series.
class Search {
 public:
  /// Compiles the heuristic's schedule. It goes on from `earlier`, which another search has found.
  Search(const passes::Launch& launch, const Backend& backend, const Choices& earlier);

  /// Gives the seconds of a launch with the heuristic's schedule.
  double weigh(Judge& judge);
  /// Makes these the next candidate. Those that the kernel has no use for are left out.
  void suggest(const Choices& choices) { untried_.push_front({{}, choices}); }
  /// Tries a few candidates, and tells whether one took over. Once `must_stop` is true, it measures no more.
  bool step(Judge& judge, const std::function<bool()>& must_stop);
  bool is_complete() const { return untried_.empty(); }

  const Trial& heuristic() const { return *heuristic_.code; }
  const Choices& choices() const { return best_.choices; }
  /// The heuristic's time over that of the best, as it was last measured.
  double speedup() const { return speedup_; }
  /// "team=64 (was 32, 1.08x)" for each choice: the heuristic's value, and the gain of the step that changed it.
  std::string describe_choices() const;
  int tried() const { return tried_; }
  /// The candidates that could not be compiled or run, or gave other results, with why. Each is a bug in the compiler.
  const std::vector<std::string>& rejected() const { return rejected_; }

 private:
  struct Candidate {
    Choices choices;
    std::vector<Decision> decisions;
    std::shared_ptr<Trial> code;
    double seconds = 0;
    std::string failure;
  };

  struct Move {
    std::string decision;  // that it changes, unless it was suggested
    Choices choices;
  };

  void lower(Candidate& candidate) const;
  bool is_new(const Candidate& candidate) { return seen_.insert(candidate.code->keys()).second; }
  void reject(const Candidate& candidate, std::string_view reason);
  void drop_failures(std::vector<Candidate>& candidates);
  void measure(Candidate& candidate, Judge& judge) const;
  std::vector<Candidate> next_candidates();
  void list_neighbours();
  bool takes_over(const Candidate& candidate, Judge& judge, const std::function<bool()>& must_stop);

  const passes::Launch& launch_;
  const Backend& backend_;
  Candidate heuristic_;
  Candidate best_;
  std::deque<Move> untried_;
  std::set<std::vector<Digest>> seen_;  // different choices often give the same code
  double speedup_ = 1;
  int tried_ = 0;
  std::map<std::string, double> gains_;  // by decision
  std::vector<std::string> rejected_;
};

}  // namespace hagane::codegen
