#include "ir/text.h"

#include <fstream>
#include <limits>
#include <sstream>

#include "ir/term.h"
#include "ir/verifier.h"
#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/dice.h"
#include "tests/support/hir.h"

namespace hagane::testing {
namespace {

using ir::Graph;
using ir::parse_graph;
using Reals = std::vector<double>;

std::string read_file(const char* path) {
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  return content.str();
}

std::string repeated(std::string_view piece, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += piece;
  return text;
}

}  // namespace

TEST_CASE("a file of version 1 means what it always did") {
  const Graph graph = parse_graph(read_file("tests/ir/version1.hir"), "version1.hir");
  verify(graph);
  CHECK(graph.size_hints() == std::vector<int64_t>{32, 64});
  CHECK(graph.inputs()[1].name == "layers/0 \"weight\"\n");
  CHECK(graph.outputs[1].name == "last two");
  CHECK(place(graph[0].origin) == "version1.hir:7");
  CHECK(place(graph[5].origin) == "model.cpp:41");
  CHECK(graph[6].origin.op == "operator*");

  const auto results =
      run_interpreted(graph,
                      {make_array(DType::Float32, {1, 4}, {1, 2, 3, 4}),
                       make_array(DType::Float32, {4, 4}, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1}),
                       make_array(DType::Int64, {}, {5}), ir::Array(DType::UInt8, {3, 1, 2})},
                      ir::Sizes{1, 3});
  CHECK(elements_of(results[0]) == Reals{1.25});
  CHECK(elements_of(results[1]) == Reals{2, 1.5});
  CHECK(elements_of(results[2]) == Reals{-std::numeric_limits<double>::infinity(), 1, 1.5, 2});
  CHECK(results[3][0].bits() == 0x7fc00001);
  CHECK(elements_of(results[6]) == Reals{7});
  CHECK(to_string(parse_graph(to_string(graph))) == to_string(graph));
}

TEST_CASE("the manual's examples parse") {
  const std::string manual = read_file("docs/hir.md");
  int examples = 0;
  for (size_t start = manual.find("```hir\n"); start != std::string::npos; start = manual.find("```hir\n", start)) {
    start += 7;
    verify(parse_graph(manual.substr(start, manual.find("```", start) - start)));
    ++examples;
  }
  CHECK(examples > 0);
  for (const ir::Op op : ir::all_ops()) CHECK_THAT(manual, ContainsSubstring(fmt::format("`{}", op)));
}

TEST_CASE("a graph prints one node to a line") {
  CHECK(to_string(hir(R"(symbol n; input x : f32[n]; output y = sum(mul(x, 0.1), axes=[0]); update x = neg(x))")) ==
        R"(hir 1
symbol n = 64

input x : f32[n]
%1 = constant(0.1) : f32[n]
%2 = mul(x, %1) : f32[n]
%3 = sum(%2, axes=[0]) : f32[1]
%4 = neg(x) : f32[n]

output y = %3
update x = %4
)");
}

TEST_CASE("any names and any bits come back") {
  Graph graph;
  graph.symbols = {{"min", 3}, {"output", 4}};
  for (const char* name : {"x", "x", "", "%0", "nan", "input", "add", "a b", "\xc3\xa9#\r\\"}) {
    const ir::Origin origin = {name, *name == 0 ? "f" : name, 1};
    graph.outputs.push_back({name, graph.add_input(name, {DType::Bool, {ir::Expr::symbol(0)}}, origin)});
  }
  Dice dice(1);
  for (const DType dtype : ir::kAllDTypes) {
    std::vector values = {ir::Literal::lowest(dtype), ir::Literal::highest(dtype), ir::Literal(dtype, -0.0)};
    for (int i = 0; i < 300; ++i) {
      const uint64_t bits = i < 2 ? 2 * i - 1 : dice.bits();
      values.push_back(ir::Literal::load(dtype, &bits));
    }
    for (const ir::Literal& value : values) constant(ir::Term(graph, {0}), value, {});
  }

  const Graph parsed = parse_graph(to_string(graph));
  REQUIRE(parsed.size() == graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) REQUIRE((parsed[id].attributes == graph[id].attributes));
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const auto id = static_cast<ir::NodeId>(i);
    CHECK(parsed.inputs()[i].name == graph.inputs()[i].name);
    CHECK(parsed.outputs[i].name == graph.outputs[i].name);
    CHECK(parsed[id].origin.op == graph[id].origin.op);
    CHECK(parsed[id].origin.file == graph[id].origin.file);
  }
}

TEST_CASE("a size comes back as it was printed") {
  for (const std::string size : {"(n / 2 + 1) * (2 + n % 2)", "(n - 1) / (2 * n)", "(5 * n - 3) % (3 * n + 1)"}) {
    const Graph graph = hir("symbol n; output y = size(size=" + size + ")");
    CHECK(to_string(parse_graph(to_string(graph))) == to_string(graph));
  }
}

TEST_CASE("a call cannot give a negative size") {
  CHECK_THROWS_WITH(parse_graph(R"(hir 1
    input x : f32[]
    callee c = external "f" () {
      symbol k
      input x : f32[]
      output y = iota(axis=0, shape=[k])
    }
    y = call(x, callee=c, sizes=[-5]))"),
                    ContainsSubstring("i64[-5] has a negative size"));
}

TEST_CASE("Windows line ends and a byte-order mark are accepted") {
  const Graph graph = parse_graph("\xef\xbb\xbfhir 1\r\n\r\ninput x : f32[2]  # two\r\noutput x\r\n");
  CHECK(graph.outputs.at(0).name == "x");
}

TEST_CASE("a mistake is reported with its line and column") {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"y = frobnicate(x)", "there is no op `frobnicate` (m.hir:3:5)"},
      {"y = neg(z)", "`z` is not defined yet (m.hir:3:9)"},
      {"y = neg(y)", "`y` is not defined yet (m.hir:3:9)"},
      {"x = neg(x)", "`x` is defined twice (m.hir:3:1)"},
      {"y = neg(x", "expected `,` or `)`, but the line ends (m.hir:3:10)"},
      {"y = neg(x) x", "expected the end of the line, but found `x` (m.hir:3:12)"},
      {"y = neg(x) : f32[3]", "neg gives f32[2, 3], not f32[3] (m.hir:3:5)"},
      {"y, z = neg(x)", "neg has only 1 result (m.hir:3:8)"},
      {"y = matmul(x, x) @ \"a.cpp\":1",
       "matmul: cannot multiply f32[2, 3] by f32[2, 3]: inner sizes 3 and 2 differ (m.hir:3:5)"},
      {"y = sum(x, axis=0)", "sum: takes the attributes {axes}, not {axis} (m.hir:3:5)"},
      {"y = sum(x, colour=0)", "there is no attribute `colour` (m.hir:3:12)"},
      {"y = constant(300) : i8[]", "`300` is not a value of i8 (m.hir:3:14)"},
      {"y = constant(1e9) : f16[]", "`1e9` is not a value of f16 (m.hir:3:14)"},
      {"y = constant(1)", "a constant is written as in `zero = constant(0) : f32[2, 3]` (m.hir:3:14)"},
      {"y = add(1, 2)", "a number needs a tensor beside it in a pointwise op to take its type from (m.hir:3:9)"},
      {"input y : f32[n]", "`n` is not a symbol; declare it first with `symbol n` (m.hir:3:15)"},
      {"input y : f32[-1]", "input: f32[-1] has a negative size (m.hir:3:11)"},
      {"input y \"open : f32[]", "a string is not closed (m.hir:3:9)"},
      {"update x = sum(x, axes=[0])", "cannot update f32[2, 3] with f32[1, 3] (m.hir:3:12)"},
      {"output neg(x)", "an output needs a name, as in `output y = neg(...)` (m.hir:3:8)"},
      {"\x01", "expected a statement, but found the byte 0x01 (m.hir:3:1)"},
  };
  for (const auto& [line, message] : mistakes) {
    CHECK_THROWS_WITH(parse_graph("hir 1\ninput x : f32[2, 3]\n" + line, "some/m.hir"), message);
  }
  CHECK_THROWS_WITH(parse_graph(""), "the text must start with `hir 1` (line 1, column 1)");
  CHECK_THROWS_WITH(parse_graph("hir 2"), ContainsSubstring("this is version 2"));
}

TEST_CASE("text past a limit is refused") {
  const auto input = [](const std::string& sizes) {
    return hir("symbol a; symbol b; symbol c; input x : f32[" + sizes + "]");
  };
  CHECK_THROWS_WITH(hir("input x : f32[]; y = " + repeated("neg(", 100'000)), ContainsSubstring("nest more than 64"));
  CHECK_THROWS_WITH(input(repeated("(", 100'000)), ContainsSubstring("nests more than 64"));
  CHECK_THROWS_WITH(input(repeated("1, ", 100'000)), ContainsSubstring("at most 16 axes"));
  CHECK_THROWS_WITH(input(repeated("a + ", 100'000)), ContainsSubstring("more than 256"));
  CHECK_THROWS_WITH(input(repeated("(a + b + c) * ", 50) + "1"), ContainsSubstring("more than 256 terms"));
  CHECK_THROWS_WITH(input("a" + repeated(" * (a + b + 1) / c", 40)), ContainsSubstring("more than 256 terms"));
  CHECK_THROWS_WITH(input(repeated("a + b + c, ", 15) + "1"), ContainsSubstring("more than 1024 terms"));
  CHECK_THROWS_WITH(input(repeated("9", 100'000)), ContainsSubstring("more than 1024 characters"));
  CHECK_THROWS_WITH(input("4294967296, 4294967296"), ContainsSubstring("too large"));
  CHECK_THROWS_WITH(input("4294967296 * 4294967296"), ContainsSubstring("64 bits"));
}

TEST_CASE("a damaged file is a graph or a user's error, never a crash") {
  const std::string original = read_file("tests/ir/version1.hir");
  Dice dice(2);
  for (size_t round = 0; round < 3000; ++round) {
    std::string text = original.substr(0, round);
    if (round >= original.size()) {
      const char stray = dice.one_in(4) ? static_cast<char>(dice.bits()) : dice.among(original);
      text[dice.below(text.size())] = stray;
    }
    try {
      verify(parse_graph(text));
    } catch (const Error& error) {
      REQUIRE_THAT(error.what(), ContainsSubstring("column") && !ContainsSubstring("internal"));
    }
  }
}

}  // namespace hagane::testing
