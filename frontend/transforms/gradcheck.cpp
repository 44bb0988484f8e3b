#include <hagane/ops.h>
#include <hagane/transforms.h>

#include <cmath>

#include "frontend/dispatch.h"

namespace hagane::autograd {
namespace {

using Numbers = std::vector<double>;

/// Holds one input's derivatives, by plain backward passes, against central differences.
class Checker {
 public:
  Checker(const TensorFunction& function, const variable_list& inputs, const GradcheckOptions& options)
      : function_(function), inputs_(inputs), options_(options) {
    for (Tensor& input : inputs_) {
      if (input.defined() && input.requires_grad()) input = input.detach().clone().requires_grad_();
    }
    outputs_ = function_(inputs_);
  }

  /// Describes the first derivative that is wrong, or gives nothing.
  std::string mismatch(size_t input) const {
    const Numbers values = inputs_[input].to_vector<double>();
    std::vector<std::vector<Numbers>> analytical;
    for (const Tensor& output : outputs_) analytical.push_back(rows_of(output, inputs_[input]));
    for (size_t column = 0; column < values.size(); ++column) {
      const std::vector<Numbers> above = results_at(input, values, column, options_.eps);
      const std::vector<Numbers> below = results_at(input, values, column, -options_.eps);
      for (size_t output = 0; output < outputs_.size(); ++output) {
        for (size_t row = 0; row < analytical[output].size(); ++row) {
          const double numerical = (above[output].at(row) - below[output].at(row)) / (2 * options_.eps);
          const double stated = analytical[output][row][column];
          if (std::abs(stated - numerical) <= options_.atol + options_.rtol * std::abs(numerical)) continue;
          return fmt::format(
              "the derivative of element {} of result {} at element {} of input {} is {:g}, but finite "
              "differences give {:g}",
              row, output, column, input, stated, numerical);
        }
      }
    }
    return "";
  }

 private:
  static std::vector<Numbers> rows_of(const Tensor& output, const Tensor& input) {
    std::vector<Numbers> rows(is_floating_point(output.dtype()) ? int64_t{output.numel()} : 0, Numbers(input.numel()));
    for (size_t row = 0; row < rows.size() && output.requires_grad(); ++row) {
      Numbers seed(rows.size());
      seed[row] = 1;
      const Tensor gradient =
          grad({output}, {input}, {{tensor(seed, output.sizes()).to(output.device())}, true, false, true}).front();
      if (gradient.defined()) rows[row] = gradient.to_vector<double>();
    }
    return rows;
  }

  std::vector<Numbers> results_at(size_t input, Numbers values, size_t element, double step) const {
    values[element] += step;
    variable_list moved = inputs_;
    moved[input] = tensor(values, inputs_[input].sizes()).to(inputs_[input].device()).requires_grad_();
    std::vector<Numbers> results;
    for (const Tensor& output : function_(moved)) results.push_back(output.to_vector<double>());
    return results;
  }

  const TensorFunction& function_;
  variable_list inputs_;
  variable_list outputs_;
  const GradcheckOptions& options_;
};

}  // namespace

bool gradcheck(const TensorFunction& function, const variable_list& inputs, const GradcheckOptions& options,
               Location where) {
  const ir::Origin origin = {"gradcheck", where.file_name(), static_cast<int>(where.line())};
  std::vector<size_t> checked;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined() || !inputs[i].requires_grad()) continue;
    if (inputs[i].dtype() != DType::Float64)
      ir::fail(origin, "input {} is {}, but finite differences need float64", i, detail::describe(inputs[i]));
    checked.push_back(i);
  }
  if (checked.empty()) ir::fail(origin, "no input requires grad");
  const GradModeGuard taping(true);
  const Checker checker(function, inputs, options);
  return std::ranges::all_of(checked, [&](size_t input) {
    const std::string mismatch = checker.mismatch(input);
    if (!mismatch.empty() && options.raise_exception) ir::throw_error(origin, mismatch);
    return mismatch.empty();
  });
}

}  // namespace hagane::autograd
