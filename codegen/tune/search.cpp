#include "codegen/tune/search.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "codegen/object_key.h"
#include "runtime/thread_pool.h"

namespace hagane::codegen {
namespace {

constexpr int kLeastCandidatesPerStep = 4;
constexpr int kMostCandidatesPerStep = 16;
/// A smaller gain is not told from chance.
constexpr double kMargin = 1.015;
/// A candidate that is this much slower in a first, long measurement gets no second one.
constexpr double kHopeless = 1.3;
/// Measurements of a shorter launch are cheap and noisy, so there are more of them.
constexpr double kLongLaunchSeconds = 2e-3;

/// Times the two in turn, each going first in every other pair. Gives the median gain if the challenger wins nearly
/// every pair, and has the better best time too: other work on the machine only ever adds time.
std::optional<double> duel(const KernelCode& challenger, const KernelCode& holder, bool is_long, Judge& judge,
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

/// Calls `work` for each item in parallel, and drops those for which it throws an Error. Gives how many those were.
template <class T, class Work>
int drop_failures(std::vector<T>& items, const Work& work) {
  std::vector<std::optional<T>> done(items.size());
  runtime::parallel_for(std::ssize(items), [&](int64_t index) {
    try {
      work(items[index]);
      done[index] = std::move(items[index]);
    } catch (const Error&) {
      done[index].reset();
    }
  });
  items.clear();
  for (std::optional<T>& item : done) {
    if (item) items.push_back(std::move(*item));
  }
  return static_cast<int>(done.size() - items.size());
}

}  // namespace

Search::Search(const ir::Kernel& kernel, const Workload& workload, const Choices& earlier)
    : kernel_(kernel), workload_(workload) {
  lower(heuristic_);
  is_new(heuristic_);
  compile(heuristic_);
  best_ = heuristic_;
  if (!earlier.empty()) {
    best_ = {.choices = earlier};
    lower(best_);
    is_new(best_);
    compile(best_);
  }
  list_neighbours();
}

void Search::lower(Candidate& candidate) const {
  Decider decider(candidate.choices);
  candidate.functions = lower_variants(kernel_, workload_, decider);
  candidate.decisions = decider.decisions();
  std::erase_if(candidate.choices, [&](const auto& choice) {
    return std::ranges::none_of(candidate.decisions, [&](const Decision& decision) {
      return decision.name == choice.first && decision.value == choice.second;
    });
  });
}

void Search::compile(Candidate& candidate) {
  KernelCode code;
  for (const ir::loop::Function& function : std::exchange(candidate.functions, {})) {
    code.variants.push_back(
        {cpu::load_object(cpu::compile_to_object(function)), function.tasks, function.scratch_bytes});
  }
  candidate.code = std::make_shared<const KernelCode>(std::move(code));
}

/// A change to the function for another class of sizes cannot be measured here, so it does not count.
bool Search::is_new(const Candidate& candidate) {
  std::vector<Digest> keys;
  for (const ir::loop::Function& function : candidate.functions) {
    if (ir::evaluate(function.tasks, workload_.hints) > 0) keys.push_back(object_key(function));
  }
  return seen_.insert(std::move(keys)).second;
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
  const int count = std::clamp(workload_.target.threads, kLeastCandidatesPerStep, kMostCandidatesPerStep);
  std::vector<Candidate> candidates;
  for (; !untried_.empty() && std::ssize(candidates) < count; untried_.pop_front()) {
    candidates.push_back({.choices = untried_.front().choices});
  }
  rejected_ += drop_failures(candidates, [&](Candidate& candidate) { lower(candidate); });
  std::erase_if(candidates, [&](const Candidate& candidate) { return !is_new(candidate); });
  rejected_ += drop_failures(candidates, compile);
  tried_ += static_cast<int>(candidates.size());
  return candidates;
}

bool Search::takes_over(const Candidate& candidate, Judge& judge, const std::function<bool()>& must_stop) {
  const bool is_long = candidate.seconds > kLongLaunchSeconds;
  if (!duel(*candidate.code, *best_.code, is_long, judge, must_stop)) return false;
  if (!judge.is_right(*candidate.code)) {
    ++rejected_;
    return false;
  }
  const std::optional<double> gain = duel(*candidate.code, *heuristic_.code, is_long, judge, must_stop);
  if (!gain) return false;
  speedup_ = *gain;
  best_ = candidate;
  list_neighbours();
  return true;
}

double Search::weigh(Judge& judge) {
  const auto best_of_two = [&](const KernelCode& code) { return std::min(judge.time(code), judge.time(code)); };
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
      const bool is_hopeless = round > 0 && to_beat > kLongLaunchSeconds && candidate.seconds > kHopeless * to_beat;
      if (is_hopeless || must_stop()) continue;
      candidate.seconds = std::min(candidate.seconds, judge.time(*candidate.code));
    }
  }

  std::ranges::sort(candidates, {}, &Candidate::seconds);
  for (const Candidate& candidate : candidates) {
    if (candidate.seconds * kMargin < to_beat && takes_over(candidate, judge, must_stop)) return true;
  }
  if (must_stop()) untried_ = before;  // these were not given their chance, so the search is not complete
  return false;
}

}  // namespace hagane::codegen
