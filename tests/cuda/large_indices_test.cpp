// Tensors past 2^31 elements. Only the last blocks of each launch run, in memory that is otherwise never touched.

#include <sys/mman.h>

#include <algorithm>
#include <deque>

#include "tests/catch.h"
#include "tests/cuda/cuda_runner.h"
#include "tests/cuda/real_gpu.h"
#include "tests/support/arrays.h"
#include "tests/support/hir.h"

namespace hagane::testing {
namespace {

constexpr int64_t kLastRows = 2;

template <class... Arguments>
void call_stand_in(const char* name, Arguments... arguments) {
  void (*function)(Arguments...) = nullptr;
  runtime::cuda::Library("the stand-in", "HAGANE_CUDA_DRIVER", {}).bind(function, name);
  function(arguments...);
}

struct LastBlocksOnly {
  LastBlocksOnly() { call_stand_in("stand_in_limit_blocks", int64_t{8}); }
  ~LastBlocksOnly() { call_stand_in("stand_in_limit_blocks", INT64_MAX); }
};

/// Zeros that kernels can reach, and that take memory only where they do.
class SparseBuffer {
 public:
  explicit SparseBuffer(size_t bytes)
      : bytes_(std::max<size_t>(bytes, 1)),
        data_(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    REQUIRE(data_ != MAP_FAILED);
    call_stand_in("cuMemHostRegister_v2", data_, bytes_, 0U);
  }
  ~SparseBuffer() {
    call_stand_in("cuMemHostUnregister", data_);
    munmap(data_, bytes_);
  }
  SparseBuffer(const SparseBuffer&) = delete;
  SparseBuffer& operator=(const SparseBuffer&) = delete;

  void* data() const { return data_; }
  std::span<std::byte> last(size_t bytes) const {
    return std::span(static_cast<std::byte*>(data_), bytes_).last(bytes);
  }

 private:
  size_t bytes_;
  void* data_;
};

/// The last rows of the results must be what the interpreter makes of the last rows of the inputs alone.
void check_last_rows(const ir::Graph& graph, const ir::Sizes& symbols, const ir::Graph& few_rows) {
  std::vector<ir::Array> inputs;
  for (const ir::Port& input : few_rows.inputs()) {
    const auto& [dtype, shape] = few_rows.type(input.value);
    const bool is_index = dtype == DType::Int64;  // of one of the last rows
    inputs.push_back(uniform_array(dtype, evaluate(shape, {}), inputs.size(), -2.9, is_index ? -1.1 : 2.9));
  }
  const std::vector<ir::Array> expected = run_interpreted(few_rows, inputs);

  std::deque<SparseBuffer> buffers;
  std::vector<void*> pointers;
  const auto add_buffer = [&](const ir::Port& port) {
    pointers.push_back(buffers.emplace_back(evaluate(byte_count(graph.type(port.value)), symbols)).data());
  };
  std::ranges::for_each(graph.outputs, add_buffer);
  for (size_t i = 0; i < inputs.size(); ++i) {
    add_buffer(graph.inputs()[i]);
    std::ranges::copy(inputs[i].bytes(), buffers.back().last(inputs[i].bytes().size()).begin());
  }
  const auto program = compile_for_cuda(graph, {.has_blas = false}).program;
  const SparseBuffer arena(program->arena_bytes(symbols));
  program->run({std::span(pointers).last(inputs.size()), std::span(pointers).first(graph.outputs.size()), symbols},
               arena.data(), nullptr);
  default_stream().synchronize();

  for (size_t i = 0; i < expected.size(); ++i) {
    ir::Array result = expected[i];
    std::ranges::copy(buffers[i].last(result.bytes().size()), result.bytes().begin());
    CHECK(std::ranges::equal(elements_of(result), elements_of(expected[i]),
                             [](double a, double b) { return a == Approx(b).epsilon(0.02).margin(0.03); }));
  }
}

TEST_CASE_METHOD(LastBlocksOnly, "each kind of kernel reaches elements past 2^31 on a GPU", only_on_stand_in()) {
  const std::string_view text = GENERATE(
      "input x : i8[{0}, 64]; output y = neg(x)", "input x : f16[{0}, 16, 16]; output y = permute(x, axes=[0, 2, 1])",
      "input x : f16[{0}, 64]; output y = softmax(x, axis=1)", "input x : i16[{0}, 8, 8]; output y = amax(x, axes=[1])",
      "input x : f32[{0}, 64]; output y = cumsum(x, axis=1)",
      "input x : i8[{0}, 64]; output y = argsort(x, axis=1, descending=false, size=4)",
      "input a : f16[{0}, 64]; input b : f16[64, 64]; output c = matmul(a, b)",
      "input q : f16[{0}, 4, 16]; s = constant(0.25) : f32[]; output y = attention(q, q, q, s, causal=false)",
      "input t : f16[{0}, 64]; input i : i64[3, 64]; output y = gather(t, i, axes=[0], wrap=true)",
      "input t : i16[{0}, 64]; input x : i16[12, 64]; input i : i64[12, 64];"
      "update t = scatter(t, x, i, accumulate=true, axes=[0], wrap=true)");
  CAPTURE(text);
  const auto with_rows = [&](const auto& rows) { return fmt::format(fmt::runtime(text), rows); };
  const ir::Graph few_rows = hir(with_rows(kLastRows));
  check_last_rows(hir(with_rows((1 << 25) + 3)), {}, few_rows);
  check_last_rows(hir("symbol n = 4096;" + with_rows("n")), {(1 << 26) + 3}, few_rows);
}

}  // namespace
}  // namespace hagane::testing
