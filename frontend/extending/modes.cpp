// The dispatch modes that come with Hagane.

#include <hagane/dispatch.h>

#include <numeric>
#include <ostream>

#include "frontend/dispatch.h"

namespace hagane {
namespace {

std::string listed(const std::vector<Tensor>& tensors, std::string_view more = {}) {
  std::string text;
  for (const Tensor& tensor : tensors) text.append(text.empty() ? "" : ", ").append(detail::describe(tensor));
  return more.empty() ? text : fmt::format("{}, {}", text, more);
}

/// The product of the sizes in [first, last), which count from the end if they are negative. It adds no guard.
int64_t extent(const Tensor& tensor, int64_t first = 0, std::optional<int64_t> last = {}) {
  const ir::Shape shape = detail::shape_of(tensor);
  const auto at = [&](int64_t axis) { return axis < 0 ? shape.end() + axis : shape.begin() + axis; };
  return detail::size_hint(ir::element_count({at(first), last ? at(*last) : shape.end()}));
}

int64_t products_of(std::string_view op, const std::vector<Tensor>& x, const Tensor& y) {
  if (op == "matmul") return extent(y) * extent(x[0], -1);
  if (op == "convolution") return extent(y) * extent(x[1], 1);
  if (op == "convolution_transpose") return extent(x[0]) * extent(x[1], 1);
  if (op == "convolution_weight") return extent(x[0]) * extent(y, 1);
  if (op != "attention" && op != "attention_backward") return 0;
  const bool forward = op == "attention";
  const Tensor& query = x[forward ? 0 : 3];
  const Tensor& value = x[forward ? 2 : 5];
  const int64_t pairs = extent(query, 0, -1) * extent(value, -2, -1);
  return pairs * ((forward ? 1 : 3) * extent(query, -1) + (forward ? 1 : 2) * extent(value, -1));
}

}  // namespace

std::vector<Tensor> LoggingMode::dispatch(const DispatchedOp& op, const std::vector<Tensor>& operands) {
  std::vector<Tensor> results = op(operands);
  *stream_ << fmt::format("{}({}) -> {}{}\n", op.name(), listed(operands, op.attributes()), listed(results),
                          op.is_backward() ? "  # backward" : "");
  return results;
}

std::vector<Tensor> FlopCounterMode::dispatch(const DispatchedOp& op, const std::vector<Tensor>& operands) {
  std::vector<Tensor> results = op(operands);
  if (const int64_t products = products_of(op.name(), operands, results.front()); products > 0)
    counts_[std::string(op.name())] += 2 * products;
  return results;
}

int64_t FlopCounterMode::get_total_flops() const {
  return std::accumulate(counts_.begin(), counts_.end(), int64_t{0},
                         [](int64_t total, const auto& entry) { return total + entry.second; });
}

}  // namespace hagane
