#include "ir/verifier.h"
#include "tests/catch.h"
#include "tests/support/dice.h"
#include "tests/support/hir.h"

namespace hagane::testing {
namespace {

using ir::Graph;
using ir::Op;

Graph with(const std::string& call) {
  return hir(R"(
    symbol n
    input x : f32[4, 6]
    input h : bf16[n, 6]
    input w : f32[6]
    input k : i64[4, 2]
    input label : i64[n]
    input flag : bool[4, 6]
    input s : f64[]
    y = )" + call);
}

std::string types_of(const std::string& call) {
  const Graph graph = with(call);
  std::string text;
  for (const ir::TensorType& type : graph[graph.size() - 1].types) text += (text.empty() ? "" : " ") + to_string(type);
  return text;
}

}  // namespace

TEST_CASE("results have the types that the table promises") {
  CHECK(types_of("lt(x, x)") == "bool[4, 6]");
  CHECK(types_of("concat(h, h, axis=0)") == "bf16[2 * s0, 6]");
  CHECK(types_of("gather(x, k, axes=[1], wrap=false)") == "f32[4, 2]");
  CHECK(types_of("argmax(h, axes=[1])") == "i64[s0, 1]");
  CHECK(types_of("layer_norm(h, w, w, axis=1, epsilon=0)") == "bf16[s0, 6] f32[s0, 1] f32[s0, 1]");
  CHECK(types_of("cross_entropy(h, label, ignore_index=-1)") == "bf16[s0] f32[s0]");
  CHECK(types_of("attention(h, h, h, s, causal=true)") == "bf16[s0, 6] f32[s0]");
}

TEST_CASE("operands that do not suit an op are refused with their types") {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"neg(x, x)", "neg: takes 1 operand, not 2"},
      {"add(x, w)", "add: the operands f32[4, 6] and f32[6] differ in type"},
      {"add(flag, flag)", "add: needs numbers, not bool[4, 6]"},
      {"exp(k)", "exp: needs a floating-point tensor, not i64[4, 2]"},
      {"and(x, x)", "and: needs integers or bools"},
      {"select(x, x, x)", "select: the condition must be bool[4, 6], not f32[4, 6]"},
      {"bitcast(x, dtype=i64)", "bitcast: cannot read the bits of f32[4, 6] as i64"},
      {"reshape(x, shape=[5, 5])", "they have 24 and 25 elements"},
      {"reshape(x, shape=[-4, -6])", "has a negative size"},
      {"permute(x, axes=[0, 0])", "[0, 0] is not an order of the axes of f32[4, 6]"},
      {"broadcast(x, shape=[8, 6])", "cannot broadcast f32[4, 6] to shape [8, 6]"},
      {"slice(x, axis=1, size=3, start=2, step=2)", "reaches from element 2 to 6, where f32[4, 6] has 6"},
      {"slice(h, axis=0, size=1, start=n, step=1)", "reaches from element s0"},
      {"slice(x, axis=2, size=1, start=0, step=1)", "f32[4, 6] has no axis 2"},
      {"strided(x, offset=1, shape=[3], strides=[-1])", "reaches from element -1 to 1"},
      {"overwrite(x, w, offset=19, strides=[1])", "reaches from element 19 to 24"},
      {"concat(x, w, axis=0)", "cannot join f32[4, 6] and f32[6] along axis 0"},
      {"gather(x, k, axes=[0], wrap=false)", "their sizes differ along axis 1"},
      {"gather(x, x, axes=[0], wrap=false)", "indices must be i32 or i64"},
      {"scatter(x, x, k, accumulate=true, axes=[1], wrap=false)", "the source must be f32[4, 2], not f32[4, 6]"},
      {"sum(x, axes=[1, 0])", "the axes [1, 0] do not ascend"},
      {"softmax(k, axis=0)", "softmax: needs a floating-point tensor"},
      {"softmax(x, axis=5)", "softmax: f32[4, 6] has no axis 5"},
      {"layer_norm(x, w, w, axis=0, epsilon=0)", "layer_norm: the weight must have shape [4, 6], but is f32[6]"},
      {"cross_entropy(x, label, ignore_index=0)", "cross_entropy: the target must be i64[4], not i64[s0]"},
      {"attention(x, x, h, s, causal=false)", "their dtypes differ"},
      {"attention(x, x, x, s, x, causal=false)", "attention: the mask must have shape [4, 4]"},
  };
  for (const auto& [call, message] : mistakes) CHECK_THROWS_WITH(with(call), ContainsSubstring(message));
}

TEST_CASE("an error names the op as the user spelled it, and their line") {
  Graph graph = with("neg(x)");
  CHECK_THROWS_WITH(graph.add(Op::Matmul, {{0}, {0}}, {}, {"linear", "src/model.cpp", 41}),
                    "linear: cannot multiply f32[4, 6] by f32[4, 6]: inner sizes 6 and 4 differ (model.cpp:41)");
}

TEST_CASE("any op on any operands has a type or is the user's error") {
  const std::vector<std::string> values = {"x", "x", "h", "w", "k", "label", "flag", "s"};
  const auto setting = [](Dice& dice, std::string_view name) -> std::string {
    if (name == "axes" || name == "shape" || name == "strides")
      return dice.among({"[]", "[0]", "[1]", "[0, 1]", "[-1]", "[4, 6]"});
    if (name == "dtype") return dice.among({"f32", "i64", "bool"});
    if (name == "accumulate" || name == "approximate" || name == "causal" || name == "descending" || name == "wrap")
      return "true";
    return dice.among({"0", "1", "2", "-1", "9223372036854775807"});
  };
  Dice dice(1);
  for (const Op op : ir::all_ops()) {
    for (int round = 0; round < 60; ++round) {
      std::string arguments;
      const int64_t count = info(op).operands >= 0 ? info(op).operands : dice.below(8);
      for (int64_t i = 0; i < count; ++i) arguments += ", " + dice.among(values);
      for (std::string_view names = info(op).attributes; !names.empty();) {
        const std::string_view name = names.substr(0, names.find(' '));
        arguments += fmt::format(", {}={}", name, setting(dice, name));
        names.remove_prefix(std::min(name.size() + 1, names.size()));
      }
      const std::string call = fmt::format("{}({})", op, arguments.erase(0, 2));
      CAPTURE(call);
      try {
        verify(with(call));
      } catch (const Error& error) {
        REQUIRE_THAT(error.what(), !ContainsSubstring("internal"));
      }
    }
  }
}

TEST_CASE("the verifier finds graphs that were put together wrongly") {
  Graph graph = with("neg(x)");
  verify(graph);
  SECTION("a use before the definition") { graph.append({Op::Neg, {{graph.size()}}, {}, {graph[0].types}, {}}); }
  SECTION("a wrong type") { graph.append({Op::Neg, {{0}}, {}, {graph[1].types}, {}}); }
  SECTION("an undeclared symbol") { graph.symbols.clear(); }
  SECTION("a result that its node lacks") { graph.outputs.push_back({"y", {0, 1}}); }
  SECTION("an update of another type") { graph.updates.push_back({0, {1}}); }
  SECTION("two updates of one input") { graph.updates.assign(2, {0, {0}}); }
  CHECK_THROWS_WITH(verify(graph), ContainsSubstring("internal error"));
}

TEST_CASE("symbolic bounds are checked once the sizes are known") {
  const auto check = [](const std::string& call, int64_t n) { check_sizes(with(call), std::vector{n}); };
  CHECK_NOTHROW(check("slice(x, axis=0, size=n, start=1, step=1)", 3));
  CHECK_THROWS_WITH(check("slice(x, axis=0, size=n, start=1, step=1)", 4), ContainsSubstring("from element 1 to 4"));
  CHECK_THROWS_WITH(check("slice(h, axis=0, size=n - 1, start=1, step=1)", 0), ContainsSubstring("negative size"));
  CHECK_THROWS_WITH(check("neg(h)", int64_t{1} << 61), ContainsSubstring("too large"));
  CHECK_THROWS_WITH(check("neg(h)", -1), "the size n cannot be -1");

  const std::string interleaved = "overwrite(x, reshape(w, shape=[3, 2]), offset=0, strides=[2, n])";
  CHECK_NOTHROW(check(interleaved, 3));
  CHECK_THROWS_WITH(check(interleaved, 4), ContainsSubstring("may coincide"));
}

}  // namespace hagane::testing
