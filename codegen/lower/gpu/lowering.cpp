#include "codegen/lower/gpu/lowering.h"

#include <utility>

namespace hagane::codegen::gpu {

int Lowering::add_temporary(DType dtype, const ir::Expr& elements) {
  lowered_.temporaries.push_back({dtype, elements * condition_});
  buffers_.push_back(dtype);
  return static_cast<int>(buffers_.size()) - 1;
}

void Lowering::add(Lowered::Step step) {
  auto* const function = std::get_if<ir::loop::Function>(&step);
  if (function != nullptr) verify(*function);
  ir::Expr& count = function != nullptr ? function->tasks : std::get<runtime::cuda::Matmul>(step).batches;
  count *= condition_;
  if (count != 0) lowered_.steps.push_back(std::move(step));
}

void Lowering::for_sizes(const ir::Expr& condition, const std::function<void()>& body) {
  if (condition == 0) return;
  const ir::Expr outside = std::exchange(condition_, condition_ * condition);
  body();
  condition_ = outside;
}

}  // namespace hagane::codegen::gpu
