#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace hagane::passes {

/// Collects what the stages of one compile produce, for whoever wants to look. Without a sink it costs nothing.
class PassLog {
 public:
  /// Takes a stage's name ("captured", "simplify", "kernels"), a file extension for it, and its text.
  using Sink = std::function<void(std::string_view stage, std::string_view extension, std::string_view text)>;

  PassLog() = default;
  explicit PassLog(Sink sink) : sink_(std::move(sink)) {}

  bool enabled() const { return static_cast<bool>(sink_); }

  void record(std::string_view stage, std::string_view extension, std::string_view text) const;
  void record(std::string_view stage, const ir::Graph& graph) const;

  /// Replaces `graph` by what `pass` makes of it. If that is different, it is recorded with the time it took.
  void run(std::string_view stage, ir::Graph& graph, const std::function<ir::Graph(const ir::Graph&)>& pass) const;

  /// Whether the sink also takes what only a report can show: stages in JSON, some of them at the first calls.
  bool makes_report = false;

 private:
  Sink sink_;
};

}  // namespace hagane::passes
