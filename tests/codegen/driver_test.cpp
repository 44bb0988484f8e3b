#include "codegen/driver.h"

#include <array>
#include <thread>

#include "ir/interpreter.h"
#include "ir/text.h"
#include "tests/catch.h"

namespace hagane::codegen {
namespace {

/// Integers, so that any order of summation gives the interpreter's bits. Each test has a width of its own, and so
/// kernels that no other has left in the cache.
ir::Graph stack_of_layers(int layers, int width) {
  std::string text = fmt::format("hir 1\nsymbol n\ninput x0 : i32[n, {0}]\ninput w : i32[{0}, {0}]\n", width);
  for (int layer = 1; layer <= layers; ++layer) text += fmt::format("x{} = xor(matmul(x{}, w), 5)\n", layer, layer - 1);
  return ir::parse_graph(text + fmt::format("output x{}", layers));
}

bool matches_interpreter(const runtime::Program& program, const ir::Graph& graph, int64_t rows) {
  const std::array symbols = {rows};
  std::vector<ir::Array> inputs;
  std::vector<void*> addresses;
  for (const ir::Port& port : graph.inputs()) {
    ir::Array& input = inputs.emplace_back(graph.type(port.value), symbols);
    for (int64_t i = 0; i < input.count(); ++i) input.set(i, {DType::Int32, i * 7 % 11 - 5});
  }
  for (ir::Array& input : inputs) addresses.push_back(input.bytes().data());
  ir::Array output(graph.type(graph.outputs[0].value), symbols);
  program.run(addresses, std::array<void*, 1>{output.bytes().data()}, symbols);
  return output == ir::interpret(graph, inputs, symbols)[0];
}

TEST_CASE("repeated layers compile once, and a graph compiled before compiles nothing") {
  const ir::Graph graph = stack_of_layers(12, 23);
  const Compiled first = compile(graph, {});
  CHECK(first.kernels == 12);
  CHECK(first.new_kernels == 1);
  const Compiled second = compile(graph, {});
  CHECK(second.new_kernels == 0);
  for (const int64_t rows : {0, 1, 50}) CHECK(matches_interpreter(*second.program, graph, rows));
}

TEST_CASE("threads that compile and run at once all get right answers") {
  std::array<bool, 4> right{};
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([i, &right] {
      const ir::Graph graph = stack_of_layers(2, 17 + i % 2);
      right[i] = matches_interpreter(*compile(graph, {}).program, graph, 9);
    });
  }
  threads.clear();
  CHECK(right == std::array{true, true, true, true});
}

TEST_CASE("programs that share code each blame their own line, and leave updated inputs alone") {
  for (const int line : {10, 20}) {
    const ir::Graph graph = ir::parse_graph(fmt::format(R"(hir 1
      input table : f32[3]
      input index : i64[1]
      row = gather(table, index, axes=[0], wrap=false) @ embedding "model.cpp":{}
      output row
      update table = add(table, 1))",
                                                        line));
    std::array table = {1.0F, 2.0F, 3.0F};
    int64_t index = 3;
    float row = 0;
    const std::array<void*, 2> inputs = {table.data(), &index};
    CHECK_THROWS_WITH(compile(graph, {}).program->run(inputs, std::array<void*, 1>{&row}, {}),
                      fmt::format("embedding: index 3 is out of range for size 3 (model.cpp:{})", line));
    CHECK(table == std::array{1.0F, 2.0F, 3.0F});
  }
}

TEST_CASE("a log sees the code of kernels that are already cached") {
  const ir::Graph graph = stack_of_layers(2, 29);
  compile(graph, {});
  std::string assembly;
  compile(graph, passes::PassLog([&](std::string_view stage, std::string_view, std::string_view text) {
            if (stage == "assembly") assembly = text;
          }));
  CHECK_THAT(assembly, ContainsSubstring("kernel 0, 1") && ContainsSubstring("ret"));
}

}  // namespace
}  // namespace hagane::codegen
