#include "codegen/tune/algorithms.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "codegen/digest.h"
#include "codegen/duration.h"
#include "codegen/tune/record_store.h"
#include "codegen/tune/sample_data.h"
#include "ir/text.h"
#include "passes/winograd.h"

namespace hagane::codegen {
namespace {

using Clock = std::chrono::steady_clock;
using ir::Term;

constexpr std::string_view kDecision = "winograd";
constexpr double kDefaultBudget = 10;
/// With fewer channels or outputs, the transforms alone cost more than the plain convolution.
constexpr int64_t kFewestChannels = 16;
constexpr int64_t kFewestOutputs = 64;
/// Within a model the transform back makes more of the epilogue run apart, so a narrow win would not last.
constexpr double kMargin = 1.1;
constexpr int kRounds = 7;
constexpr int kWinsNeeded = 6;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// The convolution at its typical sizes, between images whose channels are last, as they are within a model.
ir::Graph alone(const Term& convolution, std::span<const int64_t> hints) {
  ir::Graph graph;
  const auto input = [&](const char* name, const Term& like, const ir::Axes& order) {
    ir::Shape shape;
    for (const int64_t axis : order) shape.emplace_back(evaluate(like.size(axis), hints));
    return permute(Term(graph, graph.add_input(name, {like.dtype(), shape})), ir::inverse_permutation(order));
  };
  const ir::Axes channels_last = {0, 2, 3, 1};
  const Term image = input("image", convolution.operand(0), channels_last);
  const Term filters = input("filters", convolution.operand(1), {0, 1, 2, 3});
  const Term result = image.emit(ir::Op::Convolution, {image, filters}, convolution.producer().attributes);
  graph.outputs.push_back({"result", permute(result, channels_last).value()});
  return graph;
}

/// Made-up operands for a lone convolution, and room for its result.
class Samples {
 public:
  explicit Samples(const ir::Graph& graph) : result_bytes_(bytes_of(graph, graph.outputs[0])), result_(result_bytes_) {
    for (size_t i = 0; i < operands_.size(); ++i) {
      const int64_t bytes = bytes_of(graph, graph.inputs()[i]);
      operands_.at(i) = runtime::Allocation(bytes);
      fill_with_samples({operands_.at(i).data(), static_cast<size_t>(bytes)}, DType::Float32, {}, i);
    }
  }

  double time(const runtime::Program& program) const {
    const std::array<void*, 2> inputs = {operands_[0].data(), operands_[1].data()};
    const std::array<void*, 1> outputs = {result_.data()};
    const auto start = Clock::now();
    program.run(inputs, outputs, {});
    return seconds_since(start);
  }

  std::vector<std::byte> result_of(const runtime::Program& program) const {
    time(program);
    return {result_.data(), result_.data() + result_bytes_};
  }

 private:
  static int64_t bytes_of(const ir::Graph& graph, const ir::Port& port) {
    return byte_count(graph.type(port.value)).constant();
  }

  int64_t result_bytes_;
  runtime::Allocation result_;
  std::array<runtime::Allocation, 2> operands_;
};

class Chooser {
 public:
  Chooser(const Target& target, const CompileUntuned& compile, const Tuning& tuning)
      : compile_(compile),
        tuning_(tuning),
        machine_(describe_machine(target)),
        store_(tuning),
        known_(store_.read(machine_)),
        budget_(tuning.seconds > 0 ? tuning.seconds : kDefaultBudget) {}

  int64_t tiles_for(const Term& convolution, std::span<const int64_t> hints) {
    const auto size = [&](int axis) { return evaluate(convolution.size(axis), hints); };
    if (std::min(evaluate(convolution.operand(1).size(1), hints), size(1)) < kFewestChannels ||
        size(0) * size(2) * size(3) < kFewestOutputs)
      return 0;
    const ir::Graph graph = alone(convolution, hints);
    const std::string key = to_string(digest(to_string(graph)));
    const std::string summary = fmt::format("convolution of {} by {}", graph.type(graph.inputs()[0].value),
                                            graph.type(graph.inputs()[1].value));
    TuningRecord& record = known_.try_emplace(key, TuningRecord{machine_, key, summary}).first->second;
    if (is_worth_searching(record, tuning_)) {
      if (!must_stop()) search(graph, record);
      record.budget = budget_;
      record.complete = !must_stop();
      store_.add({&record, 1});
    }
    note_used(record, tuning_);
    return Decider(record.choices).decide(kDecision, 0, {2, 4});
  }

 private:
  bool must_stop() const {
    if (tuning_.check_interrupt) tuning_.check_interrupt();
    return seconds_since(start_) >= budget_ / 2;
  }

  /// The best times of the two, if the challenger wins nearly every round.
  std::optional<std::pair<double, double>> duel(const runtime::Program& holder, const runtime::Program& challenger,
                                                const Samples& samples) const {
    std::pair best(HUGE_VAL, HUGE_VAL);
    for (int round = 0, wins = 0; round < kRounds; ++round) {
      const double old_seconds = samples.time(holder);
      const double new_seconds = samples.time(challenger);
      wins += new_seconds < old_seconds ? 1 : 0;
      if (round + 1 - wins > kRounds - kWinsNeeded || must_stop()) return std::nullopt;
      best = {std::min(best.first, old_seconds), std::min(best.second, new_seconds)};
    }
    return best;
  }

  void search(const ir::Graph& graph, TuningRecord& record) const {
    const Samples samples(graph);
    const auto plain = compile_(graph);
    const std::vector<std::byte> expected = samples.result_of(*plain);
    std::string outcome = "gains nothing by Winograd's algorithm";
    double best_gain = kMargin;
    for (const int64_t tiles : {4, 2}) {
      if (must_stop()) break;
      const auto candidate =
          compile_(passes::use_winograd(graph, [&](const ir::Graph&, const Term&) { return tiles; }));
      if (worst_difference(samples.result_of(*candidate), expected, DType::Float32).error > tolerance(DType::Float32))
        continue;
      const auto times = duel(*plain, *candidate, samples);
      if (!times || times->first < best_gain * times->second) continue;
      best_gain = times->first / times->second;
      record.choices = {{std::string(kDecision), tiles}};
      outcome = fmt::format("goes from {} to {} with {}={}", format_duration(times->first),
                            format_duration(times->second), kDecision, tiles);
    }
    report(tuning_, fmt::format("the {} {}", record.summary, outcome));
  }

  const Clock::time_point start_ = Clock::now();
  const CompileUntuned& compile_;
  const Tuning& tuning_;
  std::string machine_;
  RecordStore store_;
  std::map<std::string, TuningRecord> known_;
  double budget_;
};

}  // namespace

ir::Graph choose_algorithms(const ir::Graph& graph, const Target& target, const CompileUntuned& compile,
                            const Tuning& tuning) {
  const std::vector<int64_t> hints = graph.size_hints();
  std::optional<Chooser> chooser;  // most graphs have no convolution, and need not read the file
  return passes::use_winograd(graph, [&](const ir::Graph&, const Term& convolution) {
    if (!chooser) chooser.emplace(target, compile, tuning);
    return chooser->tiles_for(convolution, hints);
  });
}

}  // namespace hagane::codegen
