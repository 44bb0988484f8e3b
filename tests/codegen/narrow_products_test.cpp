// Products of widened 8-bit and 16-bit factors, with and without instructions that multiply groups of them.

#include "codegen/lower/lower.h"
#include "ir/text.h"
#include "passes/optimize.h"
#include "passes/plan.h"
#include "tests/catch.h"
#include "tests/codegen/loop_harness.h"
#include "tests/support/compiled_runner.h"

namespace hagane::testing {
namespace {

/// VNNI, AVX2, and all instructions with caches so small that modest sizes take several passes.
const std::vector<codegen::Target> kTargets = {{.vector_bytes = 64,
                                                .vector_registers = 32,
                                                .threads = 2,
                                                .multiplies_bytes = true,
                                                .multiplies_int16 = true,
                                                .multiplies_bfloat16 = true},
                                               {.multiplies_int16 = true},
                                               {.vector_bytes = 16,
                                                .l1_bytes = 1 << 10,
                                                .l2_bytes = 4 << 10,
                                                .multiplies_bytes = true,
                                                .multiplies_int16 = true,
                                                .multiplies_bfloat16 = true}};

void check(const std::string& text, const std::vector<ir::Sizes>& runs = {{}}) {
  const RandomGraph sample = {ir::parse_graph("hir 1\n" + text), runs};
  for (const codegen::Target& target : kTargets) {
    CAPTURE(text, target.vector_bytes);
    const auto compile = [&](const ir::Graph& graph) { return compiled_runner_for(graph, target); };
    CHECK_THAT(find_disagreement(sample, 1, compile), Catch::Matchers::Equals(""));
  }
}

/// Defines `name` as a widened matrix, which lies in memory transposed or not.
std::string factor(std::string_view name, std::string_view dtype, std::string_view rows, std::string_view columns,
                   bool flip) {
  return fmt::format("input {0}0 : {1}[{2}, {3}]\n{0} = permute(cast({0}0, dtype={4}), axes={5})\n", name, dtype,
                     flip ? columns : rows, flip ? rows : columns, dtype == "bf16" ? "f32" : "i32",
                     flip ? "[1, 0]" : "[0, 1]");
}

constexpr std::string_view kProduct = "output c = matmul(a, b)";

TEST_CASE("groups of narrow factors are right at ragged edges, whichever way the operands lie") {
  const auto [left, right] = GENERATE(table<std::string, std::string>({{"u8", "i8"}, {"bf16", "bf16"}}));
  const bool flip_a = GENERATE(false, true);
  const bool flip_b = GENERATE(false, true);
  check(factor("a", left, "19", "141", flip_a) + factor("b", right, "141", "37", flip_b) + std::string(kProduct));
}

TEST_CASE("groups of narrow factors are right at any depth") {
  const bool flip = GENERATE(false, true);
  check("symbol m\nsymbol k\n" + factor("a", "u8", "m", "k", flip) + factor("b", "i8", "k", "20", !flip) +
            std::string(kProduct),
        {{7, 0}, {7, 1}, {7, 2}, {7, 3}, {7, 4}, {1, 70}, {30, 133}});
}

TEST_CASE("groups of narrow factors are right in products of one or two rows") {
  const auto [left, right] =
      GENERATE(table<std::string, std::string>({{"u8", "i8"}, {"i8", "u8"}, {"i8", "i8"}, {"bf16", "bf16"}}));
  check("symbol k\n" + factor("a", left, "2", "k", false) + factor("b", right, "k", "5", true) + std::string(kProduct),
        {{0}, {1}, {63}, {64}, {333}});
  check(factor("a", left, "1", "4500", false) + factor("b", right, "4500", "3", true) + std::string(kProduct));
}

TEST_CASE("narrow factors may have either sign on either side") {
  const auto [left, right] = GENERATE(
      table<std::string, std::string>({{"u8", "i8"}, {"i8", "u8"}, {"i8", "i8"}, {"u8", "u8"}, {"i16", "i16"}}));
  check(factor("a", left, "9", "72", false) + factor("b", right, "72", "32", true) + std::string(kProduct));
}

TEST_CASE("a zero point does not reach the zeros that fill up a group") {
  const std::string rows = GENERATE("1", "9");
  const std::string product = fmt::format(R"(
    input zero : u8[1, 1]
    three = constant(3) : i32[71, 16]
    output c = matmul(sub(x, broadcast(cast(zero, dtype=i32), shape=[{}, 71])), sub(w, three)))",
                                          rows);
  check(factor("x", "u8", rows, "71", false) + factor("w", "i8", "71", "16", GENERATE(false, true)) + product);
}

TEST_CASE("convolutions of narrow factors are right for any number of channels") {
  const auto [image, filters, wide] =
      GENERATE(table<std::string, std::string, std::string>({{"u8", "i8", "i32"}, {"bf16", "bf16", "f32"}}));
  check(fmt::format(R"(
    input x : {0}[2, {3}, 5, 6]
    input w : {1}[20, {3}, 3, 3]
    output y = convolution(cast(x, dtype={2}), cast(w, dtype={2}), dilation=[1, 1], groups=1, padding=[1, 1], stride=[1, 1]))",
                    image, filters, wide, GENERATE(1, 3, 8)));
}

TEST_CASE("a convolution reads bytes, and its epilogue makes the bytes that are pooled") {
  const ir::Graph graph = ir::parse_graph(R"(hir 1
    input x : f32[2, 8, 10, 10]
    input w : i8[16, 8, 3, 3]
    bytes = cast(cast(tanh(x), dtype=u8), dtype=i32)
    sums = convolution(bytes, cast(w, dtype=i32), dilation=[1, 1], groups=1, padding=[1, 1], stride=[1, 1])
    rounded = cast(round(sqrt(cast(sums, dtype=f32))), dtype=u8)
    pooled, places = max_pool(rounded, ceil_mode=false, dilation=[1, 1], padding=[0, 0], stride=[2, 2], window=[2, 2])
    output y = pooled)");
  const passes::Plan plan = passes::plan(passes::optimize(graph, {}));
  const auto is_product = [](const passes::Launch& it) { return it.kernel.kind == ir::Kernel::Kind::Contraction; };
  REQUIRE(std::ranges::count_if(plan.launches, is_product) == 1);
  const ir::Kernel& kernel = std::ranges::find_if(plan.launches, is_product)->kernel;
  for (const DType dtype : kernel.buffers) CHECK(element_size(dtype) == 1);
  codegen::Decider decider;
  CHECK_THAT(to_string(codegen::lower(kernel, kTargets[0], plan.hints, decider).at(0)),
             ContainsSubstring("add_products u8"));
}

TEST_CASE("sums of the greatest products do not saturate, on this CPU or on the oldest") {
  constexpr int kLanes = 4;
  const auto sum_of_products = [](DType elements, uint32_t a, uint32_t b, bool baseline) {
    ir::loop::Builder emit(std::vector(1, DType::Int32));
    const auto load = [&](int i) { return emit.load(emit.buffer(0), i * kLanes, kLanes); };
    emit.store(emit.buffer(0), 0, emit.add_products(elements, load(0), load(1), load(2)));
    std::vector<uint32_t> words = {a, a, a, a, b, b, b, b, 1, 1, 1, 1};
    codegen::testing::run(codegen::testing::load(std::move(emit).finish(1), baseline), {words.data()});
    return static_cast<int32_t>(words[kLanes - 1]);
  };
  const bool baseline = GENERATE(false, true);
  CHECK(sum_of_products(DType::UInt8, 0xffffffff, 0x80808080, baseline) == 1 + 4 * 255 * -128);
  CHECK(sum_of_products(DType::UInt8, 0xffffffff, 0x7f7f7f7f, baseline) == 1 + 4 * 255 * 127);
  CHECK(sum_of_products(DType::Int16, 0x00ff00ff, 0xff80ff80, baseline) == 1 + 2 * 255 * -128);
}

}  // namespace
}  // namespace hagane::testing
