#include "codegen/kernel_cache.h"

#include "tests/catch.h"

namespace hagane::codegen {
namespace {

std::weak_ptr<const KernelCode> insert_and_drop(KernelCache& cache, uint64_t key) {
  const auto code = std::make_shared<const KernelCode>();
  cache.insert({0, key}, code);
  return code;
}

ir::Kernel copy_kernel(const ir::Expr& extent, int line) {
  ir::Kernel kernel{.axes = {{extent}}, .buffers = {DType::Float32, DType::Float32}};
  kernel.body = {{.kind = ir::Instruction::Kind::Load,
                  .dtype = DType::Float32,
                  .index = kernel.variable(0),
                  .buffer = 0,
                  .origin = {"clone", "model.cpp", line}}};
  kernel.stores = {{.buffer = 1, .index = kernel.variable(0), .value = 0}};
  return kernel;
}

TEST_CASE("the cache keeps only its newest kernels alive, yet finds all that are still in use") {
  KernelCache cache(4);
  const auto in_use = std::make_shared<const KernelCode>();
  cache.insert({1, 0}, in_use);
  std::vector<std::weak_ptr<const KernelCode>> dropped;
  for (uint64_t key = 0; key < 100; ++key) dropped.push_back(insert_and_drop(cache, key));

  CHECK(cache.find({1, 0}) == in_use);
  for (uint64_t key = 0; key < 100; ++key) {
    CHECK(dropped[key].expired() == (key < 96));
    CHECK(cache.find({0, key}) == dropped[key].lock());
  }
}

TEST_CASE("a kernel's key ignores source lines and the hints of symbols that it does not use") {
  const ir::Expr n = ir::Expr::symbol(1);
  const std::vector<int64_t> hints = {8, 64};
  const KernelKey key = kernel_key(copy_kernel(n, 1), {}, hints);

  CHECK(key == kernel_key(copy_kernel(n, 2), {}, hints));
  CHECK(key == kernel_key(copy_kernel(n, 1), {}, std::vector<int64_t>{9, 64}));
  CHECK(key != kernel_key(copy_kernel(n, 1), {}, std::vector<int64_t>{8, 4096}));
  CHECK(key != kernel_key(copy_kernel(n + 1, 1), {}, hints));
  CHECK(key != kernel_key(copy_kernel(n, 1), {.threads = 2}, hints));
}

}  // namespace
}  // namespace hagane::codegen
