// Mixed precision, checkpoints, offloading, budgets and loaders on a GPU.

#include <hagane/training_state.h>

#include "runtime/offload.h"
#include "tests/frontend/deep_stack.h"
#include "tests/frontend/scaled_training.h"

TEST_CASE("autocast on a GPU has its own policy") {
  const Tensor x = counting({2, 2, 2}).cuda();
  const Tensor low = x.to(DType::Float16);
  const auto mixed = hg::autocast("cuda");
  for (const Tensor& y : {hg::bmm(x, x), hg::conv1d(x, x), hg::tanh(low), low.mean(), low.clone().exp_(),
                          hg::pad(low, {1, 1}, "reflect")})
    CHECK(y.dtype() == DType::Float16);
  for (const Tensor& y : {hg::softmax(low, 1), hg::exp(low), hg::rsqrt(low), hg::pow(low, 3), low.sum(), low.norm(),
                          hg::layer_norm(low, {2}), hg::group_norm(low, 1), hg::l1_loss(low, low)})
    CHECK(y.dtype() == DType::Float32);
  CHECK(hg::exp(low.cpu()).dtype() == DType::Float16);
}

TEST_CASE("an overflowing step on a GPU is skipped within the program") { check_overflow_is_skipped(true, "cuda"); }

TEST_CASE("a GPU gives the CPU's gradients from checkpoints, pinned memory and a budget") {
  const Tensor expected = DeepStack(4, 256).gradients(Saving::All, Compiled::Nothing);
  DeepStack stack(4, 256, "cuda");
  CHECK(close(stack.gradients(Saving::NestedCheckpoints, Compiled::Model), expected));
  for (const Compiled compiled : {Compiled::Nothing, Compiled::Step}) {
    CHECK(close(stack.gradients(Saving::Offloaded, compiled), expected));
    CHECK(hg::runtime::offloaded_bytes() == 0);
  }
  const auto budget = static_cast<int64_t>(stack.peak());
  CHECK(close(stack.gradients(Saving::All, Compiled::Step, {.memory_budget = budget}), expected));
  CHECK(stack.peak() < 1.01 * budget);

  const Tensor loss = stack.loss(stack.input, Saving::Offloaded);
  CHECK(hg::runtime::offloaded_bytes() >= 4 * 256 * 64 * 4);
}

TEST_CASE("a loader gives batches on the GPU that its tensors are on") {
  hg::DataLoader loader({counting({3, 2}).cuda()}, {.batch_size = 2});
  std::vector<Values> batches;
  for (const std::vector<Tensor>& batch : loader) {
    CHECK(batch[0].is_cuda());
    batches.push_back(values(batch[0]));
  }
  CHECK(batches == std::vector<Values>{{0, 1, 2, 3}, {4, 5}});
}
