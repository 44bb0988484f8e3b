// Which instructions come out, for machines that this one need not be.
#include <map>
#include <sstream>

#include "codegen/lower/lower.h"
#include "ir/text.h"
#include "passes/optimize.h"
#include "passes/plan.h"
#include "tests/catch.h"
#include "tests/codegen/loop_harness.h"

// The library links only the host's target; this test program links both.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void LLVMInitializeX86TargetInfo();
void LLVMInitializeX86Target();
void LLVMInitializeX86TargetMC();
void LLVMInitializeX86AsmPrinter();
void LLVMInitializeAArch64TargetInfo();
void LLVMInitializeAArch64Target();
void LLVMInitializeAArch64TargetMC();
void LLVMInitializeAArch64AsmPrinter();
}
// NOLINTEND(readability-identifier-naming)

namespace hagane::codegen::testing {
namespace {

using ir::Expr;
using ir::Op;
using ir::loop::Builder;
using ir::loop::Function;
using ir::loop::Value;

const cpu::Machine kAvx2 = {"x86_64-unknown-linux-gnu", "haswell"};
const cpu::Machine kAvx512 = {"x86_64-unknown-linux-gnu", "skylake-avx512"};
const cpu::Machine kNeon = {"aarch64-unknown-linux-gnu", "neoverse-n1"};

std::string assembly(const Function& function, const cpu::Machine& machine) {
  for (const auto initialise :
       {LLVMInitializeX86TargetInfo, LLVMInitializeX86Target, LLVMInitializeX86TargetMC, LLVMInitializeX86AsmPrinter,
        LLVMInitializeAArch64TargetInfo, LLVMInitializeAArch64Target, LLVMInitializeAArch64TargetMC,
        LLVMInitializeAArch64AsmPrinter}) {
    initialise();
  }
  cpu::Listing listing;
  cpu::compile_to_object(function, machine, &listing);
  return listing.assembly;
}

struct Instructions {
  std::string text;

  /// How many have a mnemonic that starts with `prefix`.
  int count(std::string_view prefix = "") const {
    std::istringstream lines(text);
    int total = 0;
    for (std::string line; std::getline(lines, line);) {
      if (line.size() > 1 && line[0] == '\t' && line[1] != '.' && line.substr(1).starts_with(prefix)) ++total;
    }
    return total;
  }
};

Instructions inner_loop(const Function& function, const cpu::Machine& machine) {
  const std::string text = assembly(function, machine);
  const size_t start = text.find("Inner Loop Header");
  REQUIRE(start != std::string::npos);
  const size_t back_edge = text.find(machine.triple == kNeon.triple ? "\tb." : "\tj", start);
  return {text.substr(start, text.find('\n', back_edge) - start)};
}

/// The innermost loops of a matmul, whose left operand is a packed panel or else row-major.
Function micro_kernel(int rows, int vectors, int lanes, bool packed = true) {
  Builder emit(std::vector(3, DType::Float32));
  const Expr depth = Expr::symbol(0);
  emit.loop(Expr::symbol(1), [&](const Expr& tile) {
    std::vector<ir::loop::Local> sums;
    for (int i = 0; i < rows * vectors; ++i) sums.push_back(emit.local(emit.constant({DType::Float32, 0}, lanes)));
    emit.loop(depth, [&](const Expr& k) {
      std::vector<Value> panel;
      for (int v = 0; v < vectors; ++v) panel.push_back(emit.load(emit.buffer(1), (k * vectors + v) * lanes, lanes));
      for (int row = 0; row < rows; ++row) {
        const Value a = emit.load(emit.buffer(0), tile * depth * rows + (packed ? k * rows + row : row * depth + k));
        for (int v = 0; v < vectors; ++v) {
          const auto sum = sums[row * vectors + v];
          emit.set(sum, emit.multiply_add(a, panel[v], emit.get(sum)));
        }
      }
    });
    for (int i = 0; i < rows * vectors; ++i) {
      emit.store(emit.buffer(2), (tile * rows * vectors + i) * lanes, emit.get(sums[i]));
    }
  });
  return std::move(emit).finish(1);
}

/// The loop that has the `multiplying` instructions, of a large product with the second factor transposed.
Instructions product_loop(std::string_view left, std::string_view right, std::string_view wide, const Target& target,
                          const cpu::Machine& machine, std::string_view multiplying, int rows = 480) {
  const ir::Graph graph = ir::parse_graph(fmt::format(R"(hir 1
    input a : {0}[{3}, 1024]
    input b : {1}[192, 1024]
    output c = matmul(cast(a, dtype={2}), permute(cast(b, dtype={2}), axes=[1, 0])))",
                                                      left, right, wide, rows));
  const passes::Plan plan = passes::plan(passes::optimize(graph, {}));
  REQUIRE(plan.launches.size() == 1);
  Decider decider;
  const std::string text = assembly(lower(plan.launches[0].kernel, target, plan.hints, decider).at(0), machine);
  const size_t first = text.find(multiplying);
  REQUIRE(first != std::string::npos);
  const size_t start = text.rfind("Inner Loop Header", first);
  return {text.substr(start, text.find("\tj", first) - start)};
}

Function on_floats(Op op, int lanes) {
  return pointwise_function(op, std::vector(ir::info(op).operands + 1, DType::Float32), lanes);
}

Function masked_negation(DType dtype, int lanes) {
  Builder emit(std::vector{dtype});
  const Value count = emit.cast(emit.evaluate(Expr::symbol(0)), DType::Int32);
  const Value mask = emit.apply(Op::Lt, {emit.ramp(DType::Int32, lanes), count});
  emit.store(emit.buffer(0), 0, emit.apply(Op::Neg, {emit.load(emit.buffer(0), 0, lanes, mask)}), mask);
  return std::move(emit).finish(1);
}

TEST_CASE("a matmul's inner loop is its loads, its FMAs and little else") {
  constexpr int kOverhead = 5;  // two pointers, a counter, a comparison and the branch
  const Instructions avx2 = inner_loop(micro_kernel(6, 2, 8), kAvx2);
  CHECK(avx2.count("vfmadd") == 12);
  CHECK(avx2.count("vbroadcastss") == 6);
  CHECK(avx2.count() <= 12 + 6 + 2 + kOverhead);
  CHECK(inner_loop(micro_kernel(6, 2, 8, false), kAvx2).count() <= 12 + 6 + 2 + kOverhead);

  const Instructions avx512 = inner_loop(micro_kernel(8, 3, 16), kAvx512);
  CHECK(avx512.count("vfmadd") == 24);
  CHECK(avx512.count() <= 24 + 8 + 3 + kOverhead);
  CHECK_THAT(avx512.text, ContainsSubstring("zmm") && !ContainsSubstring("ymm"));

  const Instructions neon = inner_loop(micro_kernel(6, 4, 4), kNeon);
  CHECK(neon.count("fmla") == 24);
  CHECK(neon.count() <= 24 + 6 + 4 + kOverhead);
  CHECK_THAT(neon.text, !ContainsSubstring("[sp"));
}

TEST_CASE("a product of floats takes several steps at a time, and spills nothing") {
  const Instructions avx2 = product_loop("f32", "f32", "f32", {}, kAvx2, "vfmadd");
  CHECK(avx2.count("vfmadd") == 48);
  CHECK(avx2.count() <= 4 * (12 + 6 + 2) + 5);
  const Target wide = {.vector_bytes = 64, .vector_registers = 32};
  const Instructions avx512 = product_loop("f32", "f32", "f32", wide, kAvx512, "vfmadd");
  CHECK(avx512.count("vfmadd") == 48);
  CHECK(avx512.count() <= 2 * (24 + 8 + 3) + 5);
}

TEST_CASE("bytes are multiplied by VNNI, or else as pairs of 16 bits, which cannot saturate") {
  const Target vnni = {.vector_bytes = 64, .vector_registers = 32, .multiplies_bytes = true, .multiplies_int16 = true};
  const Instructions quads = product_loop("u8", "i8", "i32", vnni, {kAvx512.triple, "cascadelake"}, "vpdpbusd");
  CHECK(quads.count("vpdpbusd") == 24);
  CHECK(quads.count() <= 24 + 6 + 4 + 5);
  const Instructions one_row = product_loop("u8", "i8", "i32", vnni, {kAvx512.triple, "cascadelake"}, "vpdpbusd", 1);
  CHECK(one_row.count("vpdpbusd") == 4);
  CHECK(one_row.count() <= 4 + 8 + 4 + 5);
  CHECK(product_loop("u8", "i8", "i32", {.multiplies_bytes = true}, {kAvx2.triple, "alderlake"}, "vpdpbusd").count() <=
        12 + 6 + 2 + 5);

  const Instructions pairs = product_loop("u8", "i8", "i32", {.multiplies_int16 = true}, kAvx2, "vpmaddwd");
  CHECK(pairs.count("vpmaddwd") == 12);
  CHECK(pairs.count("vpaddd") == 12);
  CHECK(pairs.count() <= 24 + 6 + 2 + 5);
}

TEST_CASE("bfloat16 is multiplied in pairs where the machine can") {
  const Target target = {.vector_bytes = 64, .vector_registers = 32, .multiplies_bfloat16 = true};
  const Instructions loop = product_loop("bf16", "bf16", "f32", target, {kAvx512.triple, "znver4"}, "vdpbf16ps");
  CHECK(loop.count("vdpbf16ps") == 24);
  CHECK(loop.count() <= 24 + 6 + 4 + 5);
}

TEST_CASE("a multiplication and an addition of the user's are not fused") {
  Builder emit(std::vector{DType::Float32});
  const Value x = emit.load(emit.buffer(0), 0, 8);
  emit.store(emit.buffer(0), 0, emit.apply(Op::Add, {emit.apply(Op::Mul, {x, x}), x}));
  const Function function = std::move(emit).finish(1);
  CHECK_THAT(assembly(function, kAvx2), ContainsSubstring("vmulps") && !ContainsSubstring("vfmadd"));
  CHECK_THAT(assembly(function, kNeon), ContainsSubstring("fmul") && !ContainsSubstring("fmla"));
}

TEST_CASE("the hot math functions are short runs of vector instructions") {
  const auto [op, most] = GENERATE(table<Op, int>({{Op::Exp, 18}, {Op::Tanh, 21}, {Op::Erf, 26}, {Op::Maximum, 3}}));
  CAPTURE(op);
  const Instructions avx2 = inner_loop(on_floats(op, 8), kAvx2);
  CHECK(avx2.count("v") - avx2.count("vmov") - avx2.count("vbroadcast") - avx2.count("vpbroadcast") <= most);
  CHECK(avx2.count("call") == 0);
  CHECK_THAT(inner_loop(on_floats(op, 16), kAvx512).text, ContainsSubstring("zmm") && !ContainsSubstring("call"));
  CHECK_THAT(inner_loop(on_floats(op, 4), kNeon).text, ContainsSubstring(".4s") && !ContainsSubstring("\tbl\t"));
}

TEST_CASE("a round of philox is two widening multiplications") {
  const auto philox = [](int lanes) { return pointwise_function(Op::Philox, std::vector(4, DType::Int64), lanes); };
  CHECK(inner_loop(philox(4), kAvx2).count("vpmuludq") == 2);
  CHECK(inner_loop(philox(8), kAvx512).count("vpmuludq") == 2);
  CHECK(inner_loop(philox(2), kNeon).count("umull") == 2);
}

TEST_CASE("halves are converted by the machine, and division by a constant multiplies") {
  const Function halves = pointwise_function(Op::Add, std::vector(3, DType::Float16), 8);
  CHECK(inner_loop(halves, kAvx2).count("vcvtps2ph") == 1);
  CHECK(inner_loop(halves, kNeon).count("fcvtn") == 2);

  Builder emit(std::vector{DType::Int32});
  const std::vector operands = {emit.load(emit.buffer(0), 0, 8), emit.constant({DType::Int32, 7})};
  emit.store(emit.buffer(0), 0, lower_pointwise(emit, Op::Div, DType::Int32, operands));
  CHECK_THAT(assembly(std::move(emit).finish(1), kAvx2), ContainsSubstring("vpmuldq") && !ContainsSubstring("idiv"));
}

TEST_CASE("a masked access is one instruction, or else never a branch for each lane") {
  CHECK(Instructions{assembly(masked_negation(DType::Float32, 8), kAvx2)}.count("vmaskmovps") == 2);
  CHECK(Instructions{assembly(masked_negation(DType::Int8, 64), kAvx512)}.count("j") == 0);
  CHECK(Instructions{assembly(masked_negation(DType::Int8, 64), kAvx2)}.count("j") <= 12);
  CHECK(Instructions{assembly(masked_negation(DType::Float32, 16), kNeon)}.count("b") <= 16);
}

}  // namespace
}  // namespace hagane::codegen::testing
