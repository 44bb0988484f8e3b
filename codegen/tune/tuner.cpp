#include "codegen/tune/tuner.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>

#include "codegen/duration.h"
#include "codegen/tune/cpu_backend.h"
#include "codegen/tune/gpu_backend.h"
#include "codegen/tune/record_store.h"
#include "codegen/tune/search.h"
#include "runtime/thread_pool.h"

namespace hagane::codegen {
namespace {

/// The default budget is the time of so many calls, within the backend's bounds.
constexpr double kCallsInDefaultBudget = 500;
constexpr size_t kMostSuggestions = 4;
constexpr size_t kMostRowsInTable = 20;  // beyond them, only kernels that have gained
constexpr double kProgressSeconds = 1;

/// "contraction over i0 < 128, i1 < 512 along i2 < 256"
std::string summary_of(const ir::Kernel& kernel) {
  const std::string text = ir::to_string(kernel, /*origins=*/false);
  return text.substr(0, text.find(" {"));
}

/// A kernel that is being tuned.
struct Subject {
  DistinctKernel* distinct;
  TuningRecord record;
  std::optional<Search> search;
  double launch_seconds = 0;  // with the heuristic's schedule
  std::string problem;        // why it cannot be measured

  double seconds() const { return launch_seconds * static_cast<double>(distinct->launches.size()); }
  bool is_open() const { return launch_seconds > 0 && problem.empty() && !search->is_complete(); }
};

class Tuner {
 public:
  Tuner(const Backend& backend, const Tuning& tuning, RecordStore& store, std::vector<Subject> subjects, double spent)
      : spent_(spent),
        backend_(backend),
        tuning_(tuning),
        store_(store),
        storage_(std::move(subjects)),
        pool_(backend),
        budget_(tuning.seconds > 0 ? tuning.seconds : backend.default_budget().most) {
    for (Subject& subject : storage_) subjects_.push_back(&subject);
  }

  void run() {
    store_.add({});  // a file that cannot be written is to fail before the time is spent
    weigh();
    report(fmt::format("tuning {} distinct kernel{} for up to {:g} s", subjects_.size(),
                       subjects_.size() == 1 ? "" : "s", budget_));
    while (!must_stop() && open_seconds(subjects_) > 0) share_out_remaining_time();
    finish();
    print_table();
  }

 private:
  double elapsed() const {
    return spent_ + std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  bool must_stop() const {
    if (tuning_.check_interrupt) tuning_.check_interrupt();
    return elapsed() >= budget_;
  }

  void report(const std::string& line) const { codegen::report(tuning_, line); }

  const passes::Launch& launch_of(const Subject& subject) const {
    return backend_.plan.launches[subject.distinct->launches.front()];
  }

  std::unique_ptr<Workbench> set_up(Subject& subject) {
    try {
      return std::make_unique<Workbench>(launch_of(subject), backend_, subject.search->heuristic(), pool_);
    } catch (const Error& error) {
      subject.problem = error.what();
      return nullptr;
    }
  }

  /// Times the heuristic's schedules, and sorts the kernels by their share of a call.
  void weigh() {
    runtime::parallel_for(std::ssize(subjects_), [&](int64_t index) {
      Subject& subject = *subjects_[index];
      if (elapsed() < budget_) subject.search.emplace(launch_of(subject), backend_, subject.record.choices);
    });
    for (Subject* subject : subjects_) {
      if (must_stop()) break;
      if (const auto bench = set_up(*subject)) subject->launch_seconds = subject->search->weigh(*bench);
    }
    std::ranges::sort(subjects_, std::greater(), &Subject::seconds);
    if (tuning_.seconds > 0) return;
    const auto [least, most] = backend_.default_budget();
    budget_ = std::min(std::ceil(std::max(kCallsInDefaultBudget * seconds_before(), elapsed() + least)), most);
  }

  static double open_seconds(std::span<Subject* const> subjects) {
    double total = 0;
    for (const Subject* subject : subjects) total += subject->is_open() ? subject->seconds() : 0;
    return total;
  }

  /// Each kernel gets time in proportion to what it takes of a call, and what it leaves goes to the lighter ones.
  void share_out_remaining_time() {
    for (size_t i = 0; i < subjects_.size() && !must_stop(); ++i) {
      Subject& subject = *subjects_[i];
      if (!subject.is_open()) continue;
      const double share = subject.seconds() / open_seconds(std::span(subjects_).subspan(i));
      work_on(subject, elapsed() + share * (budget_ - elapsed()));
    }
  }

  /// A model's kernels are much alike, so what has won for the heavier ones is the best guess for the next.
  void suggest_other_winners(Subject& subject) const {
    std::vector<Choices> winners;
    for (const Subject* other : subjects_) {
      const Choices& choices = other->record.choices;
      const bool is_alike = other != &subject && other->distinct->kernel->kind == subject.distinct->kernel->kind;
      if (is_alike && !choices.empty() && std::ranges::count(winners, choices) == 0) winners.push_back(choices);
    }
    for (size_t i = std::min(winners.size(), kMostSuggestions); i > 0; --i) subject.search->suggest(winners[i - 1]);
  }

  void work_on(Subject& subject, double until) {
    const std::unique_ptr<Workbench> bench = set_up(subject);
    if (!bench) return;
    suggest_other_winners(subject);
    Search& search = *subject.search;
    do {
      const bool has_won = search.step(*bench, [this] { return must_stop(); });
      subject.record.choices = search.choices();
      subject.record.complete = search.is_complete();
      if (has_won || search.is_complete()) store_.add({&subject.record, 1});
      report_progress();
    } while (!search.is_complete() && !must_stop() && elapsed() < until);
  }

  void finish() {
    std::vector<TuningRecord> records;
    for (Subject* subject : subjects_) {
      subject->record.budget = budget_;
      subject->record.complete = subject->search && subject->search->is_complete();
      subject->distinct->choices = subject->record.choices;
      records.push_back(subject->record);
      note_used(subject->record, tuning_);
    }
    store_.add(records);
  }

  template <class Term>
  double sum(const Term& term) const {
    double total = 0;
    for (const Subject* subject : subjects_) total += subject->search ? term(*subject, *subject->search) : 0;
    return total;
  }
  double seconds_before() const {
    return sum([](const Subject& subject, const Search&) { return subject.seconds(); });
  }
  double seconds_after() const {
    return sum([](const Subject& subject, const Search& search) { return subject.seconds() / search.speedup(); });
  }
  double candidates() const {
    return sum([](const Subject&, const Search& search) { return search.tried(); });
  }

  void report_progress() {
    if (elapsed() < last_progress_ + std::max(kProgressSeconds, budget_ / 20)) return;
    last_progress_ = elapsed();
    report(fmt::format("{:5.1f} s: {:g} candidates, {} -> {}", last_progress_, candidates(),
                       format_duration(seconds_before()), format_duration(seconds_after())));
  }

  void print_row(std::string_view kernel, std::string_view launches, double before, double after,
                 std::string_view text) const {
    report(fmt::format("{:>6}  {:>8}  {:>9}  {:>9}  {:6.2f}x  {}", kernel, launches, format_duration(before),
                       format_duration(after), after > 0 ? before / after : 1, text));
  }

  void print_table() const {
    report("kernel  launches     before      after  speedup");
    for (size_t i = 0; i < subjects_.size(); ++i) {
      const Subject* const subject = subjects_[i];
      if (subject->launch_seconds == 0 || (i >= kMostRowsInTable && subject->record.choices.empty())) continue;
      const std::string choices = subject->record.choices.empty() ? "" : ": " + subject->search->describe_choices();
      print_row(std::to_string(subject->distinct->launches.front()), std::to_string(subject->distinct->launches.size()),
                subject->seconds(), subject->seconds() / subject->search->speedup(), subject->record.summary + choices);
    }
    print_row("all", "", seconds_before(), seconds_after(),
              fmt::format("{:g} candidates in {:.1f} s; {}", candidates(), elapsed(), store_.whereabouts()));

    for (const Subject* subject : subjects_) {
      const int kernel = subject->distinct->launches.front();
      if (!subject->problem.empty()) report(fmt::format("kernel {} was not tuned: {}", kernel, subject->problem));
      if (!subject->search) continue;
      for (const std::string& reason : subject->search->rejected())
        report(fmt::format("kernel {} dropped the candidate {}", kernel, reason));
    }
  }

  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double spent_;  // of the budget, before the start
  const Backend& backend_;
  const Tuning& tuning_;
  RecordStore& store_;
  std::vector<Subject> storage_;
  std::vector<Subject*> subjects_;  // the heaviest first
  InputPool pool_;
  double budget_;
  double last_progress_ = 0;
};

void choose_for(const std::string& machine, const std::function<std::unique_ptr<Backend>()>& make_backend,
                const std::function<bool(const DistinctKernel&)>& can_be_timed, std::span<DistinctKernel> kernels,
                const Tuning& tuning, double spent) {
  check_tuning(tuning, {});
  if (!consults_records(tuning)) return;
  RecordStore store(tuning);
  const std::map<std::string, TuningRecord> known = store.read(machine);

  std::vector<Subject> subjects;
  for (DistinctKernel& distinct : kernels) {
    if (distinct.kernel->callee || !can_be_timed(distinct)) continue;
    const std::string key = to_string(distinct.key);
    const auto found = known.find(key);
    const TuningRecord record =
        found != known.end() ? found->second : TuningRecord{machine, key, summary_of(*distinct.kernel)};
    distinct.choices = record.choices;
    note_used(record, tuning);
    if (is_worth_searching(record, tuning)) subjects.push_back({&distinct, record});
  }
  if (!subjects.empty()) Tuner(*make_backend(), tuning, store, std::move(subjects), spent).run();
}

}  // namespace

void choose_schedules(const Workload& workload, std::span<DistinctKernel> kernels, const Tuning& tuning, double spent) {
  const auto is_outside_bands = [](const DistinctKernel& distinct) { return !distinct.kernel->serial; };
  choose_for(
      describe_machine(workload.target), [&] { return cpu_backend(workload); }, is_outside_bands, kernels, tuning,
      spent);
}

void choose_schedules(const cuda::Workload& workload, int device, std::span<DistinctKernel> kernels,
                      const Tuning& tuning) {
  // The workbench would run one member of a bundle, which leaves idle a GPU that all of them fill.
  const auto is_alone = [&](const DistinctKernel& distinct) {
    return !workload.plan.launches[distinct.launches.front()].bundle;
  };
  choose_for(
      describe_machine(workload.target), [&] { return gpu_backend(workload, device); }, is_alone, kernels, tuning, 0);
}

}  // namespace hagane::codegen
