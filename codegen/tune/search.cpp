#include "codegen/tune/search.h"

#include <hagane/threads.h>

#include <algorithm>
#include <limits>
#include <optional>

#include "runtime/thread_pool.h"

namespace hagane::codegen {
namespace {

constexpr int kLeastCandidatesPerStep = 4;
constexpr int kMostCandidatesPerStep = 16;
/// A smaller gain is not told from chance.
constexpr double kMargin = 1.015;
/// A candidate that is this much slower in one long measurement, or in two short ones, gets no more.
constexpr double kHopeless = 1.3;
/// Measurements of a shorter launch are cheap and noisy, so there are more of them.
constexpr double kLongLaunchSeconds = 2e-3;

/// Times the two in turn, each going first in every other pair. Gives the median gain if the challenger wins nearly
/// every pair, and has the better best time too: other work on the machine only ever adds time.
std::optional<double> duel(const Trial& challenger, const Trial& holder, bool is_long, Judge& judge,
                           const std::function<bool()>& must_stop) {
  const int wins_needed = is_long ? 4 : 10;
  const int losses_allowed = is_long ? 1 : 3;
  std::vector<double> gains;
  double best_new = std::numeric_limits<double>::infinity();
  double best_old = best_new;
  for (int wins = 0; wins < wins_needed;) {
    if (std::ssize(gains) - wins > losses_allowed || must_stop()) return std::nullopt;
    const bool holder_first = gains.size() % 2 == 0;
    const double first = judge.time(holder_first ? holder : challenger);
    const double second = judge.time(holder_first ? challenger : holder);
    const auto [old_seconds, new_seconds] = holder_first ? std::pair(first, second) : std::pair(second, first);
    gains.push_back(old_seconds / new_seconds);
    if (gains.back() > kMargin) ++wins;
    best_old = std::min(best_old, old_seconds);
    best_new = std::min(best_new, new_seconds);
  }
  if (best_old < kMargin * best_new) return std::nullopt;
  std::ranges::sort(gains);
  return gains[(gains.size() - 1) / 2];
}

/// Calls `work` for each candidate in parallel, and notes an Error as its failure.
template <class Candidate, class Work>
void attempt(std::vector<Candidate>& candidates, const Work& work) {
  runtime::parallel_for(std::ssize(candidates), [&](int64_t index) {
    try {
      work(candidates[index]);
    } catch (const Error& error) {
      candidates[index].failure = error.what();
    }
  });
}

std::string describe(const Choices& choices) {
  std::string text;
  for (const auto& [name, value] : choices) text += fmt::format("{}{}={}", text.empty() ? "" : ", ", name, value);
  return text;
}

}  // namespace

Search::Search(const passes::Launch& launch, const Backend& backend, const Choices& earlier)
    : launch_(launch), backend_(backend) {
  lower(heuristic_);
  is_new(heuristic_);
  heuristic_.code->compile();
  best_ = heuristic_;
  if (!earlier.empty()) {
    best_ = {.choices = earlier};
    lower(best_);
    is_new(best_);
    best_.code->compile();
  }
  list_neighbours();
}

void Search::lower(Candidate& candidate) const {
  Decider decider(candidate.choices);
  candidate.code = backend_.lower(launch_, decider);
  candidate.decisions = decider.decisions();
  std::erase_if(candidate.choices, [&](const auto& choice) {
    return std::ranges::none_of(candidate.decisions, [&](const Decision& decision) {
      return decision.name == choice.first && decision.value == choice.second;
    });
  });
}

void Search::reject(const Candidate& candidate, std::string_view reason) {
  rejected_.push_back(fmt::format("{}: {}", describe(candidate.choices), reason));
}

void Search::drop_failures(std::vector<Candidate>& candidates) {
  for (const Candidate& candidate : candidates) {
    if (!candidate.failure.empty()) reject(candidate, candidate.failure);
  }
  std::erase_if(candidates, [](const Candidate& candidate) { return !candidate.failure.empty(); });
}

/// A launch that is refused costs only the candidate, but a fault on a GPU ends all work there.
void Search::measure(Candidate& candidate, Judge& judge) const {
  try {
    candidate.seconds = std::min(candidate.seconds, judge.time(*candidate.code));
    return;
  } catch (const Error& error) {
    candidate.failure = error.what();
  }
  try {
    judge.time(*best_.code);
  } catch (const Error&) {
    ir::fail({.op = "tuning"}, "nothing runs since the candidate {} failed: {}", describe(candidate.choices),
             candidate.failure);
  }
}

std::string Search::describe_choices() const {
  std::string text;
  for (const auto& [name, value] : best_.choices) {
    std::string remarks;
    if (const auto was = std::ranges::find(heuristic_.decisions, name, &Decision::name);
        was != heuristic_.decisions.end())
      remarks = fmt::format("was {}", was->value);
    if (const auto gain = gains_.find(name); gain != gains_.end())
      remarks += fmt::format("{}{:.2f}x", remarks.empty() ? "" : ", ", gain->second);
    text +=
        fmt::format("{}{}={}{}", text.empty() ? "" : ", ", name, value, remarks.empty() ? "" : " (" + remarks + ")");
  }
  return text;
}

/// It goes on with the decision that was next, so that each gets its turn however often the first ones win.
void Search::list_neighbours() {
  std::vector<Decision> decisions = best_.decisions;
  if (!untried_.empty()) {
    std::ranges::rotate(decisions, std::ranges::find(decisions, untried_.front().decision, &Decision::name));
  }
  untried_.clear();
  for (const Decision& decision : decisions) {
    for (const int64_t value : decision.others) {
      untried_.push_back({decision.name, best_.choices});
      untried_.back().choices[decision.name] = value;
    }
  }
}

std::vector<Search::Candidate> Search::next_candidates() {
  const int count = std::clamp(get_num_threads(), kLeastCandidatesPerStep, kMostCandidatesPerStep);
  std::vector<Candidate> candidates;
  for (; !untried_.empty() && std::ssize(candidates) < count; untried_.pop_front()) {
    candidates.push_back({.choices = untried_.front().choices});
  }
  attempt(candidates, [&](Candidate& candidate) { lower(candidate); });
  drop_failures(candidates);
  std::erase_if(candidates, [&](const Candidate& candidate) { return !is_new(candidate); });
  attempt(candidates, [](Candidate& candidate) { candidate.code->compile(); });
  drop_failures(candidates);
  tried_ += static_cast<int>(candidates.size());
  return candidates;
}

bool Search::takes_over(const Candidate& candidate, Judge& judge, const std::function<bool()>& must_stop) {
  const bool is_long = candidate.seconds > kLongLaunchSeconds;
  const std::optional<double> step = duel(*candidate.code, *best_.code, is_long, judge, must_stop);
  if (!step) return false;
  if (!judge.is_right(*candidate.code)) {
    reject(candidate, "it gave other results");
    return false;
  }
  const std::optional<double> gain = duel(*candidate.code, *heuristic_.code, is_long, judge, must_stop);
  if (!gain) return false;
  speedup_ = *gain;
  for (const auto& [name, value] : candidate.choices) {
    if (const auto old = best_.choices.find(name); old == best_.choices.end() || old->second != value)
      gains_[name] = *step;
  }
  best_ = candidate;
  list_neighbours();
  return true;
}

double Search::weigh(Judge& judge) {
  const auto best_of_two = [&](const Trial& code) { return std::min(judge.time(code), judge.time(code)); };
  const double seconds = best_of_two(*heuristic_.code);
  if (best_.code != heuristic_.code) speedup_ = seconds / best_of_two(*best_.code);
  return seconds;
}

bool Search::step(Judge& judge, const std::function<bool()>& must_stop) {
  const std::deque<Move> before = untried_;
  std::vector<Candidate> candidates = next_candidates();
  if (candidates.empty()) return false;

  for (Candidate& candidate : candidates) candidate.seconds = std::numeric_limits<double>::infinity();
  double to_beat = std::numeric_limits<double>::infinity();
  for (int round = 0; round < (to_beat > kLongLaunchSeconds ? 2 : 5) && !must_stop(); ++round) {
    to_beat = std::min(to_beat, judge.time(*best_.code));
    for (Candidate& candidate : candidates) {
      const bool is_hopeless =
          round > (to_beat > kLongLaunchSeconds ? 0 : 1) && candidate.seconds > kHopeless * to_beat;
      if (!is_hopeless && !must_stop()) measure(candidate, judge);
    }
    drop_failures(candidates);
  }

  std::ranges::sort(candidates, {}, &Candidate::seconds);
  for (const Candidate& candidate : candidates) {
    if (candidate.seconds * kMargin < to_beat && takes_over(candidate, judge, must_stop)) return true;
  }
  if (must_stop()) untried_ = before;  // these were not given their chance, so the search is not complete
  return false;
}

}  // namespace hagane::codegen
