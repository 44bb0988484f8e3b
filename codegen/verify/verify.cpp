#include "codegen/verify/verify.h"

#include <hagane/threads.h>

#include <algorithm>
#include <cstdlib>

#include "codegen/tune/sample_data.h"
#include "codegen/verify/find_fault.h"
#include "codegen/verify/reproducer.h"
#include "ir/interpreter.h"
#include "ir/rewrite.h"

namespace hagane::codegen {
namespace {

class Verifier {
 public:
  Verifier(LinkedProgram program, ir::Graph captured, const Tuning& tuning)
      : program_(std::move(program)),
        graph_(std::move(captured)),
        needed_(needed_for(graph_, roots_of(graph_))),
        tolerance_(tolerance_of(graph_, program_.latitude.tf32)),
        flags_(program_.on_gpu != nullptr ? fmt::format(" --target cuda:{}", program_.on_gpu->device())
                                          : fmt::format(" --threads {}", get_num_threads())) {
    if (program_.latitude.tf32) flags_ += " --tf32";
    if (!tuning.file.empty()) flags_ += " --tuning-file " + shell_word(tuning.file);
    for (const ir::Update& update : graph_.updates) needed_[graph_.inputs()[update.input].value.node] = true;
  }

  void check(const runtime::WatchedCall& watched, const std::function<void()>& call) const {
    if (program_.is_captured(watched)) return call();
    const runtime::Arguments& arguments = watched.arguments;
    CallRecord record = {.symbols = arguments.symbols.first(graph_.symbols.size()), .stream = watched.stream};
    const auto fetch = [&](ir::Value value, const void* address) {
      ir::Array array(graph_.type(value), record.symbols);
      if (needed_[value.node]) program_.read(array, address, record.stream);
      return array;
    };
    for (size_t i = 0; i < graph_.inputs().size(); ++i)
      record.inputs.push_back(fetch(graph_.inputs()[i].value, arguments.inputs[i]));
    call();
    for (size_t i = 0; i < graph_.outputs.size(); ++i)
      record.results.push_back(fetch(graph_.outputs[i].value, arguments.outputs[i]));
    for (const auto& [input, value] : graph_.updates) record.results.push_back(fetch(value, arguments.inputs[input]));

    const std::string fault = judge(record);
    if (fault.empty()) return;
    for (const ir::Update& update : graph_.updates)
      program_.write(arguments.inputs[update.input], record.inputs[update.input], watched.stream);
    throw Mismatch(fmt::format("verify: {}. {}", fault, write_reproducer(graph_, record, flags_)));
  }

 private:
  std::string judge(const CallRecord& record) const {
    std::vector<ir::Array> inputs = record.inputs;
    std::vector<ir::Array> expected;
    try {
      expected = interpret(graph_, inputs, record.symbols);
    } catch (const Error& error) {
      return fmt::format("the compiled program ran, but the interpreter fails with `{}`", error.what());
    }
    for (const ir::Update& update : graph_.updates) expected.push_back(inputs[update.input]);
    const auto is_close = [&](const ir::Array& actual, const ir::Array& wanted) {
      return worst_difference(actual.bytes(), wanted.bytes(), wanted.dtype()).error <= tolerance_;
    };
    return std::ranges::equal(record.results, expected, is_close) ? "" : find_fault(program_, graph_, record);
  }

  LinkedProgram program_;
  ir::Graph graph_;
  std::vector<bool> needed_;
  double tolerance_;
  std::string flags_;  // for `hagane run`
};

}  // namespace

bool verifies_everything() {
  const char* const variable = std::getenv("HAGANE_VERIFY");
  return variable != nullptr && *variable != '\0' && std::string_view(variable) != "0";
}

runtime::Instruments::Wrapper verifier(LinkedProgram program, ir::Graph captured, const Tuning& tuning) {
  return std::bind_front(&Verifier::check,
                         std::make_shared<const Verifier>(std::move(program), std::move(captured), tuning));
}

/// A result is no more precise than the least precise value that may have gone into it.
double tolerance_of(const ir::Graph& graph, bool tf32) {
  double widest = tf32 ? tolerance(DType::Float16) : 0;
  for (ir::NodeId id = 0; id < graph.size(); ++id) widest = std::max(widest, tolerance(graph.type({id}).dtype));
  return widest;
}

}  // namespace hagane::codegen
