#include <chrono>
#include <cstring>
#include <deque>
#include <limits>

#include "frontend/core/executable.h"
#include "frontend/dispatch.h"
#include "frontend/extending/block_launch.h"
#include "ir/rewrite.h"
#include "runtime/cuda/copy.h"

namespace hagane::detail {
namespace {

constexpr int kFewestRuns = 3;
constexpr double kSecondsOfRuns = 0.02;

/// Of the launch alone, at the sizes of the call at hand.
ir::Graph graph_of(const BlockLaunch& launch) {
  ir::Graph graph;
  std::vector<ir::Value> operands;
  for (const Value& operand : launch.operands) {
    ir::TensorType type = operand.type();
    std::ranges::transform(type.shape, type.shape.begin(), size_hint);
    operands.push_back(graph.add_input(fmt::format("x{}", operands.size()), type));
  }
  const ir::Attributes attributes = call_attributes(launch.callee, current_origin()).with_sizes(size_hint);
  for (const ir::Value result : results_of(graph, graph.add(ir::Op::Call, operands, attributes, current_origin()).node))
    graph.outputs.push_back({fmt::format("y{}", graph.outputs.size()), result});
  return graph;
}

double time_graph(const ir::Graph& graph, Device device) {
  std::deque<Memory> memories;
  const auto allocate = [&](std::span<const ir::Port> ports) {
    std::vector<void*> addresses;
    for (const ir::Port& port : ports) {
      const int64_t bytes = concrete_bytes(graph.type(port.value));
      addresses.push_back(memories.emplace_back(device, bytes, current_origin()).data());
      if (device.is_cuda()) runtime::cuda::fill_with_zeros(addresses.back(), bytes, stream_of(device));
      if (device.is_cpu()) std::memset(addresses.back(), 0, bytes);
    }
    return addresses;
  };
  std::vector<void*> inputs = allocate(graph.inputs());
  std::vector<void*> outputs = allocate(graph.outputs);
  const Executable program(
      graph,
      {.device = device, .inputs = std::vector(inputs.size(), device), .outputs = std::vector(outputs.size(), device)},
      {});

  double best = std::numeric_limits<double>::infinity();
  double spent = 0;
  for (int runs = 0; runs < kFewestRuns || spent < kSecondsOfRuns; ++runs) {
    const auto start = std::chrono::steady_clock::now();
    program.run_checked(inputs, outputs, {});
    if (device.is_cuda()) stream_of(device).synchronize();
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    best = std::min(best, seconds);
    spent += seconds;
  }
  return best;
}

}  // namespace

double time_launch(const BlockLaunch& launch) {
  try {
    return time_graph(graph_of(launch), launch.device);
  } catch (const EarlierFailure&) {
    throw;
  } catch (const Error&) {
    return std::numeric_limits<double>::infinity();
  }
}

}  // namespace hagane::detail
