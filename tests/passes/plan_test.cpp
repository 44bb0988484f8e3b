#include "passes/plan.h"

#include <algorithm>

#include "ir/text.h"
#include "passes/optimize.h"
#include "tests/catch.h"

namespace hagane::passes {
namespace {

using Kind = ir::Kernel::Kind;

Plan plan_of(const std::string& text) { return plan(optimize(ir::parse_graph("hir 1\n" + text), PassLog())); }

std::vector<Kind> kinds(const Plan& plan) {
  std::vector<Kind> all(plan.launches.size());
  std::ranges::transform(plan.launches, all.begin(), [](const Launch& launch) { return launch.kernel.kind; });
  return all;
}

bool writes_input(const Launch& launch) {
  return std::ranges::any_of(launch.kernel.stores, [&](const ir::Store& store) {
    return launch.buffers[store.buffer].space == Placement::Space::Input;
  });
}

TEST_CASE("a scaled and masked softmax is one kernel that needs no memory of its own") {
  const std::string rows = GENERATE("24", "n");
  const std::string columns = GENERATE("256", "m");
  const Plan plan = plan_of(fmt::format(R"(
    symbol n
    symbol m
    input x : f32[{0}, 7, {1}]
    input mask : f32[1, 7, {1}]
    output y = softmax(add(mul(x, 0.125), broadcast(mask, shape=[{0}, 7, {1}])), axis=2))",
                                        rows, columns));
  CHECK(kinds(plan) == std::vector{Kind::Reduction});
  CHECK(plan.arena_bytes == 0);
}

TEST_CASE("neighbouring windows of a depthwise convolution share their loads") {
  const Plan plan = plan_of(R"(
    input x : f32[1, 30, 18, 32]
    input w : f32[32, 1, 3, 3]
    y = convolution(permute(x, axes=[0, 3, 1, 2]), w, dilation=[1, 1], groups=32, padding=[0, 0], stride=[1, 1])
    output z = permute(relu(y), axes=[0, 2, 3, 1]))");
  const ir::Kernel& kernel = plan.launches.back().kernel;
  CHECK(kernel.stores.size() == 4);
  CHECK(std::ranges::count(kernel.body, ir::Instruction::Kind::Load, &ir::Instruction::kind) == 3 * 6 + 9);
}

TEST_CASE("a concat is one kernel if its parts share their work") {
  const auto [second, kernels] = GENERATE(table<std::string, size_t>({{"sub(s, x)", 1}, {"mul(x, x)", 2}}));
  const Plan plan = plan_of(
      fmt::format("input x : f32[64, 96]\ns = exp(x)\noutput y = concat(add(s, mul(s, x)), {}, axis=0)", second));
  CHECK(plan.launches.size() == kernels);
}

TEST_CASE("layer norm and its residual fuse into one kernel") {
  const Plan plan = plan_of(R"(
    input x : f32[4, 16, 96]
    input r : f32[64, 96]
    input w : f32[96]
    input b : f32[96]
    s = add(reshape(x, shape=[64, 96]), r)
    y, mean, rstd = layer_norm(s, w, b, axis=1, epsilon=1e-5)
    output s
    output y
    output rstd)");
  CHECK(kinds(plan) == std::vector{Kind::Reduction});
}

TEST_CASE("bias, activation and a change of layout are a matmul's epilogue") {
  const Plan plan = plan_of(R"(
    input x : f32[64, 32]
    input w : f32[96, 32]
    input b : f32[1, 96]
    h = gelu(add(matmul(x, permute(w, axes=[1, 0])), broadcast(b, shape=[64, 96])), approximate=false)
    output y = permute(reshape(h, shape=[4, 16, 3, 32]), axes=[0, 2, 1, 3]))");
  CHECK(kinds(plan) == std::vector{Kind::Contraction});
  CHECK(plan.arena_bytes == 0);
}

TEST_CASE("matmuls write straight into their concatenation") {
  const Plan plan = plan_of(R"(
    input x : f32[64, 32]
    input v : f32[32, 16]
    input w : f32[32, 48]
    output y = concat(matmul(x, v), matmul(x, w), axis=1))");
  CHECK(kinds(plan) == std::vector{Kind::Contraction, Kind::Contraction});
  CHECK(plan.arena_bytes == 0);
}

TEST_CASE("a refused fusion says why") {
  const Plan plan = plan_of(R"(
    input x : f32[64, 64]
    e = exp(x)
    output y = add(broadcast(sum(e, axes=[0]), shape=[64, 64]), broadcast(sum(e, axes=[1]), shape=[64, 64])))");
  CHECK_THAT(to_string(plan), ContainsSubstring("not fused with the writer of t"));
  CHECK_THAT(to_string(plan), ContainsSubstring("one reduces rows and the other columns"));
}

TEST_CASE("writing a slice of an input touches only the slice") {
  const Plan plan = plan_of(R"(
    symbol at
    input cache : f32[1024, 64]
    input row : f32[1, 64]
    update cache = overwrite(cache, add(slice(cache, axis=0, size=1, start=at, step=1), row), offset=64 * at, strides=[64, 1]))");
  REQUIRE(plan.launches.size() == 1);
  CHECK(plan.launches[0].kernel.axes.size() == 1);
  CHECK(plan.launches[0].kernel.axes[0].extent == 64);
  CHECK(writes_input(plan.launches[0]));
}

TEST_CASE("an update waits for the other readers of the old value instead of taking a copy") {
  const Plan plan = plan_of(R"(
    input w : f32[64, 64]
    input x : f32[8, 64]
    update w = mul(w, 0.9)
    output y = matmul(x, w))");
  CHECK(kinds(plan) == std::vector{Kind::Contraction, Kind::Map});
  CHECK(plan.arena_bytes == 0);
}

TEST_CASE("every check comes before the first write to an input") {
  const Plan plan = plan_of(R"(
    input counter : i64[]
    input w : f32[8]
    input table : f32[100]
    input index : i64[8]
    update counter = add(counter, 1)
    update w = add(w, gather(table, index, axes=[0], wrap=false)))");
  const auto first_write = std::ranges::find_if(plan.launches, writes_input);
  REQUIRE(first_write != plan.launches.begin());
  CHECK(plan.launches.front().kernel.fallible());
  CHECK(first_write->after >= 1);
}

TEST_CASE("a chain of layers reuses two buffers") {
  std::string text = "input x0 : f32[32, 64]\ninput w : f32[64, 64]\n";
  for (int i = 0; i < 20; ++i) text += fmt::format("x{} = relu(matmul(x{}, w))\n", i + 1, i);
  const Plan plan = plan_of(text + "output x20");
  CHECK(plan.launches.size() == 20);
  CHECK(plan.arena_bytes == 2 * 32 * 64 * 4);
}

TEST_CASE("a norm between two convolutions stays channels-last when its graph is optimised again") {
  const ir::Graph once = optimize(ir::parse_graph(R"(hir 1
    input x : f32[2, 8, 5, 5]
    input w : f32[8, 8, 1, 1]
    input a : f32[8]
    input b : f32[8]
    input c : f32[8]
    mixed = convolution(x, w, dilation=[1, 1], groups=1, padding=[0, 0], stride=[1, 1])
    h = batch_norm_eval(mixed, a, b, c, c, epsilon=0.1)
    output y = convolution(h, w, dilation=[1, 1], groups=1, padding=[0, 0], stride=[1, 1]))"),
                                  {});
  CHECK(to_string(optimize(once, {})) == to_string(once));
}

TEST_CASE("a long sum is cut into pieces that can run in parallel") {
  const Plan plan = plan_of("input x : f32[1000003]\noutput s = sum(mul(x, x), axes=[0])");
  REQUIRE(kinds(plan) == std::vector{Kind::Reduction, Kind::Reduction});
  CHECK(outer_axes(plan.launches[0].kernel) != 0);
}

}  // namespace
}  // namespace hagane::passes
