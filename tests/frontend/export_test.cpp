// Exported programs and their files. tests/tools/test_deploy.py has those from PyTorch, the command, and objects.

#include <hagane/export.h>

#include <cstring>
#include <thread>

#include "codegen/digest.h"
#include "tests/frontend/checks.h"
#include "tests/support/temporary_folder.h"

namespace {

namespace nn = hg::nn;
using hg::testing::contents_of;
using hg::testing::overwrite;
using hg::testing::TemporaryFolder;
using Names = std::vector<std::string>;

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

std::string word(uint64_t value) {
  std::string bytes(sizeof(value), '\0');
  std::memcpy(bytes.data(), &value, sizeof(value));
  return bytes;
}

/// A file with a sound header and checksum around any graph, with nothing but zeros after that.
std::string file_around(const std::string& graph, uint64_t arguments) {
  std::string contents = word(graph.size()) + graph + word(arguments) + word(0) + word(0) + word(0);
  contents.append(-(24 + contents.size()) % 64, '\0');
  const std::string covered = "\x89HAGANE\n" + word(1) + word(24 + contents.size() + 16) + contents;
  const auto [high, low] = hg::codegen::digest(covered);
  return covered + word(high) + word(low);
}

}  // namespace

TEST_CASE("a saved module runs at other sizes without the module") {
  const TemporaryFolder folder;
  hg::manual_seed(0);
  const Tensor x = hg::randn({7, 6}).t().contiguous().t();
  Tensor expected;
  {
    nn::Sequential model(nn::Linear(6, 16), nn::Tanh(), nn::Linear(16, 3));
    expected = model(x).detach();
    const hg::ExportedProgram program = hg::export_program(model, {hg::zeros({2, 6})}, {{0, 0, "batch", 1, 64}},
                                                           {.input_names = {"x"}, .output_names = {"scores"}});
    CHECK(close(program.weights().at("2.weight"), model.state_dict().at("2.weight"), 0));
    model.state_dict().at("0.bias").detach().fill_(9);  // the program has a copy
    program.save(folder / "model.hagane", {.kernels = true});
  }
  for (const bool trusted : {false, true}) {
    const hg::ExportedProgram loaded = hg::load_program(folder / "model.hagane", {.trusted = trusted});
    CHECK(loaded.input_names() == Names{"x"});
    CHECK(loaded.output_names() == Names{"scores"});
    CHECK(loaded.constraints() == Names{"1 <= batch", "batch <= 64"});
    CHECK(has(to_string(loaded), "input x : f32[batch, 6]"));
    loaded.save(folder / "again.hagane");
    loaded.save(folder / "again.hagane");
    CHECK(close(loaded({x})[0], expected));
    CHECK(close(loaded.compiled({.freezing = false})({x.slice(0, 6)})[0], expected.slice(0, 6)));
  }

  const hg::ExportedProgram program = hg::load_program(folder / "again.hagane");
  std::filesystem::remove(folder / "again.hagane");
  std::vector<Tensor> results(3);
  {
    std::vector<std::jthread> callers;
    for (Tensor& result : results) callers.emplace_back([&] { result = program({x})[0]; });
  }
  for (const Tensor& result : results) CHECK(close(result, expected));

  const Tensor many = hg::zeros({65, 6});
  CHECK_ERROR(program({many}), "program: needs batch <= 64, but has batch = 65");
  CHECK_ERROR(program({x, x}), "program: takes 1 input, not 2");
  CHECK_ERROR(program({x.t()}), "program: the input \"x\" must be f32[batch, 6] with batch = 6, not f32[6, 7]");
  CHECK(has(error_of([&] { program({x.to(DType::Float64)}); }), "not f64[7, 6]"));
}

TEST_CASE("what the function assumed of its sizes becomes constraints") {
  const auto add_tail = [](Tensor a, Tensor b) { return std::tuple(a.size(0) > 2 ? a + b : a, b.slice(0, 1).sum()); };
  const hg::ExportedProgram program = hg::export_program(add_tail, {counting({4}), counting({4})}, {{0, 0}, {1, -1}});
  CHECK(program.output_names() == Names{"output0", "output1"});
  const std::vector<Tensor> results = program({counting({3}), hg::ones({3})});
  CHECK(values(results[0]) == Values{1, 2, 3});
  CHECK(values(results[1]) == Values{2});
  CHECK(has(error_of([&] { program({counting({2}), counting({2})}); }), "needs 3 <= input0_0, but has input0_0 = 2"));
  CHECK(has(error_of([&] { program({counting({3}), counting({5})}); }), "must be f32[input0_0] with input0_0 = 3"));
}

TEST_CASE("export_program says why a function cannot be exported") {
  const Tensor x = counting({4});
  const auto scale = [&](Tensor a) { return a * x; };
  CHECK(has(error_of([&] { hg::export_program(scale, {x}, {{0, 0, "n"}}); }),
            "`n` is declared dynamic, but the function fixes it at 4, for mul at export_test.cpp:"));
  const hg::ExportedProgram fixed = hg::export_program(scale, {x}, {{.argument = 0, .dim = 0, .may_be_fixed = true}});
  CHECK(values(fixed({hg::ones({4})})[0]) == values(x));  // the example was a weight too
  CHECK(has(error_of([&] { hg::export_program(scale, {x}, {{1, 0}}); }), "names argument 1"));
  CHECK(has(error_of([&] { hg::export_program(scale, {x}, {{0, 0, "n", 5}}); }), "`n` is 4 in the example"));
  CHECK(has(error_of([&] { hg::export_program(scale, {x}, {}, {{"a", "b"}}); }), "2 input names for 1 inputs"));

  CHECK(has(error_of([&] { hg::export_program(scale, std::vector{x, x}); }), "cannot be called with 2 tensors"));

  Tensor kept;
  const auto keep = [&](Tensor a) { return kept = a + 1; };
  const auto peek = [](Tensor a) { return a * a.sum().item<float>(); };
  CHECK(has(error_of([&] { hg::export_program(peek, {x}, {{0, 0}}); }), "item: graph break"));
  CHECK(has(error_of([&] { hg::export_program(keep, {x}, {{0, 0}}); }), "outlives the function"));
  CHECK(values(kept) == Values{1, 2, 3, 4});
}

TEST_CASE("a program keeps its own state, writes to its inputs, and has control flow") {
  const TemporaryFolder folder;
  const Tensor total = hg::zeros({2});
  const auto step = [&](const std::vector<Tensor>& inputs) {
    total.add_(inputs[0]);
    inputs[0].mul_(hg::tensor(std::vector<float>{2, 3}, {2}));
    const auto negate = [](const std::vector<Tensor>& it) { return std::vector{-it[0]}; };
    const auto keep = [](const std::vector<Tensor>& it) { return it; };
    return std::vector{hg::cond(total.sum() > 3, negate, keep, {total})[0], hg::rand({8})};
  };
  hg::export_program(step, std::vector{hg::ones({2})}).save(folder / "step.hagane");
  CHECK(values(total) == Values{0, 0});

  const std::string saved = contents_of(folder / "step.hagane");
  const hg::ExportedProgram program = hg::load_program(folder / "step.hagane");
  const Tensor matrix = hg::ones({2, 2});
  const std::vector<Tensor> first = program({matrix.select(1, 0)});
  const std::vector<Tensor> second = program({matrix.select(1, 0)});
  CHECK(values(first[0]) == Values{1, 1});
  CHECK(values(second[0]) == Values{-3, -4});
  CHECK(values(matrix) == Values{4, 1, 9, 1});
  CHECK(values(first[1]) != values(second[1]));
  CHECK(contents_of(folder / "step.hagane") == saved);
  CHECK(has(error_of([&] { hg::compile([&](Tensor x) { return program({x}); })(hg::ones({2})); }), "writes to"));
}

TEST_CASE("a program can be differentiated, and called from a compiled function") {
  const Tensor w = counting({3, 2}) / 10;
  const auto layer = [&](Tensor x) { return hg::tanh(hg::matmul(x, w)).flatten(); };
  const hg::ExportedProgram program = hg::export_program(layer, std::vector{counting({2, 3})}, {{0, 0}});
  const auto outer = hg::compile([&](Tensor x) { return program({x})[0] * 2; }, {.fullgraph = true, .dynamic = true});
  for (const int64_t rows : {4, 5}) {
    const Tensor x = (counting({rows, 3}) / 20).requires_grad_();
    const Tensor expected = hg::autograd::grad({layer(x).sum()}, {x})[0];
    CHECK(close(hg::autograd::grad({program({x})[0].sum()}, {x})[0], expected));
    CHECK(close(hg::autograd::grad({outer(x).sum()}, {x})[0], expected * 2));
  }
  CHECK(outer.compile_count() == 1);
}

TEST_CASE("a compiled transformer and a quantised network are exported like any function") {
  hg::manual_seed(0);
  const TemporaryFolder folder;
  const Tensor table = hg::randn({20, 16});
  const auto attend = hg::compile([&](Tensor ids) {
    const Tensor x = hg::embedding(ids, table).view({ids.size(0), ids.size(1), 2, 8}).transpose(1, 2);
    return hg::scaled_dot_product_attention(x, x, x, {}, 0, true).transpose(1, 2).flatten(2).select(1, -1);
  });
  hg::export_program(attend, {hg::randint(0, 20, {2, 5})}, {{0, 0}, {0, 1}}).save(folder / "attend.hagane");
  const hg::ExportedProgram program = hg::load_program(folder / "attend.hagane");
  for (const int64_t length : {1, 9}) {
    const Tensor ids = hg::randint(0, 20, {length, length});
    CHECK(close(program({ids})[0], attend(ids)));
  }
  CHECK(
      has(error_of([&] { program({hg::randint(20, 21, {1, 1})}); }), "index 20 is out of range for size 20 (export_"));

  nn::Sequential model(nn::Conv2d(3, 8, 3), nn::ReLU(), nn::Flatten(), nn::Linear(8 * 4 * 4, 5));
  const Tensor images = hg::randn({3, 3, 6, 6});
  hg::quantization::prepare(model);
  model(images);
  hg::quantization::convert(model);
  hg::export_program(model, {images}, {{0, 0}}).save(folder / "int8.hagane");
  CHECK(close(hg::load_program(folder / "int8.hagane")({images.slice(0, 2)})[0], model(images.slice(0, 2))));
}

TEST_CASE("a program that the first release saved still loads") {
  const hg::ExportedProgram program = hg::load_program("tests/frontend/program_version1.hagane", {.trusted = true});
  CHECK(program.constraints() == Names{"batch <= 100"});
  CHECK(values(program({counting({2, 3})})[0]) == Values{4, 15, 13, 51});  // x [[0, 1, 2], [3, 4, 5]]' + [-1, 1]
}

TEST_CASE("a damaged file gets an error that names the cause") {
  const TemporaryFolder folder;
  const auto problem_with = [&](const std::string& bytes) {
    overwrite(folder / "bad", bytes);
    return error_of([&] { hg::load_program(folder / "bad"); });
  };
  const std::string whole = contents_of("tests/frontend/program_version1.hagane");
  for (size_t length = 0; length < whole.size(); length += length < 64 ? 1 : 97)
    CHECK(has(problem_with(whole.substr(0, length)), "truncated"));
  for (size_t position = 24; position < whole.size(); position += 13) {
    std::string changed = whole;
    changed[position] ^= 4;
    CHECK(has(problem_with(changed), "checksum"));
  }
  CHECK(has(problem_with(whole + "!"), "corrupt"));
  CHECK(has(problem_with("hir 1\n"), "not a saved program"));
  CHECK(has(problem_with(whole.substr(0, 8) + word(2) + whole.substr(16)),
            "version 2, and this release reads version 1"));

  const std::string start = "hir 1\nsymbol n\ninput x : f32[n]\n";
  std::string deep = start;
  for (int depth = 0; depth < 100000; ++depth) deep += "callee c = branch {\n";
  CHECK(has(problem_with(file_around(deep, 1)), "regions nest more than 64 deep"));
  CHECK(has(problem_with(file_around(start + "a = neg(b)\nb = neg(a)\n", 1)), "`b` is not defined yet"));
  CHECK(has(problem_with(file_around(start, 2)), "2 of the graph's 1 inputs"));
  CHECK(has(problem_with(file_around(start, 0)), "the weight \"x\" has no fixed size"));
  CHECK(has(problem_with(file_around(start + "input w : f32[1000000000000]\n", 1)), "runs past the end"));

  overwrite(folder / "far", file_around(start + "output y = slice(x, axis=0, size=9, start=0, step=1)\n", 1));
  CHECK(has(error_of([&] { hg::load_program(folder / "far")({counting({4})}); }), "reaches from element 0 to 8"));
}
