#include "tests/fuzz/targets.h"

#include <hagane/data_parallel.h>
#include <hagane/export.h>
#include <hagane/hagane.h>
#include <hagane/training_state.h>

#include <cstring>
#include <stdexcept>

#include "codegen/digest.h"
#include "codegen/tune/tuning_file.h"
#include "frontend/dispatch.h"
#include "frontend/distributed/deepspeed_config.h"
#include "frontend/export/static_program.h"
#include "frontend/extending/schema.h"
#include "ir/composites.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "tests/fuzz/onnx_target.h"
#include "tests/support/random_graph.h"
#include "tests/support/temporary_folder.h"

namespace hagane::testing {
namespace {

namespace fs = std::filesystem;

void require(bool holds, const std::string& finding) {
  if (!holds) throw std::logic_error(finding);
}

std::string scratch(std::string_view name) {
  static const TemporaryFolder folder;
  return folder / name;
}

std::string as_file(const std::string& input, std::string_view name = "input") {
  overwrite(scratch(name), input);
  return scratch(name);
}

// Text.

void check_round_trip(const ir::Graph& graph) {
  const std::string text = to_string(graph);
  try {
    require(to_string(ir::parse_graph(text)) == text, "this text changes when it is parsed:\n" + text);
  } catch (const Error& error) {
    const bool has_outgrown_a_limit = std::strstr(error.what(), "more than") != nullptr;
    require(has_outgrown_a_limit, fmt::format("{} in\n{}", error.what(), text));
  }
}

void parse_text(const std::string& input) {
  const ir::Graph graph = ir::parse_graph(input);
  ir::verify(graph);
  check_round_trip(graph);
  ir::check_sizes(graph, graph.size_hints());
  ir::expand_composites(graph);
}

/// A short text for each family of ops that random graphs lack.
void add_layer_seeds(Seeds& seeds) {
  constexpr const char* kStart = R"(hir 1
symbol n = 2
symbol h = 6
input x : f32[n, 4, h, 6]
input w : f32[4, 2, 3, 3]
input c : f32[4]
input m : f32[n, 4]
input s : f32[]
input t : i64[n]
)";
  const std::string windows = "ceil_mode=true, padding=[1, 0], stride=[2, 2], window=[3, 2]";
  for (const char* lines : {
           "output z = convolution(x, w, c, dilation=[1, 1], groups=2, padding=[1, 1], stride=[2, 1])",
           "output z = convolution_transpose(x, w, c, dilation=[1, 2], groups=2, padding=[1, 0], shape=[2 * h, 16], "
           "stride=[2, 2])",
           "output z = convolution_weight(x, x, dilation=[1, 1], groups=2, padding=[1, 1], stride=[1, 1], window=[3, "
           "3])",
           "y, i = max_pool(x, dilation=[1, 1], {0})\noutput z = max_pool_backward(y, i, dilation=[1, 1], {0}, "
           "shape=[h, 6])",
           "y = avg_pool(x, count_include_pad=false, divisor=0, {0})\n"
           "output z = avg_pool_backward(y, count_include_pad=false, divisor=0, {0}, shape=[h, 6])",
           "output z = adaptive_max_pool(x, shape=[4, 3])",
           "output z = adaptive_avg_pool_backward(adaptive_avg_pool(x, shape=[4, 3]), shape=[h, 6])",
           "y, a, b = batch_norm(x, c, c, epsilon=0.1)\noutput z = batch_norm_backward(y, x, c, a, b)",
           "output z = batch_norm_eval(x, c, c, c, c, epsilon=0.1)",
           "y, a, b = group_norm(x, c, c, epsilon=0.1, groups=2)\noutput z = group_norm_backward(y, x, c, a, b, "
           "groups=2)",
           "y, a, b = layer_norm(m, c, c, axis=1, epsilon=0.1)\noutput z = layer_norm_backward(y, m, c, a, b, axis=1)",
           "output z = resize_nearest(x, axis=2, centred=true, scale=2, size=2 * h)",
           "output z = resize_linear(x, align_corners=false, axis=3, scale=0, size=9)",
           "output z = resize_cubic(x, align_corners=true, axis=2, scale=0, size=5)",
           "y, a = attention(x, x, x, s, causal=true)\noutput z = attention_backward(y, y, a, x, x, x, s, causal=true)",
           "output z = flash_attention(x, x, x, s, axes=[0, 2, 1, 3], causal=false, result=0)",
           "y, a = cross_entropy(m, t, ignore_index=-1)\noutput z = cross_entropy_backward(y, m, t, a, "
           "ignore_index=-1)",
           "output z = softmax_backward(m, gelu_backward(m, m, approximate=true), axis=1)",
           "output z = overwrite(c, strided(c, offset=0, shape=[2], strides=[2]), offset=1, strides=[2])",
       }) {
    seeds.push_back(kStart + fmt::format(fmt::runtime(lines), windows) + '\n');
  }
}

Seeds text_seeds() {
  Seeds seeds = {contents_of("tests/ir/version1.hir"), contents_of("tests/ir/version1_callees.hir")};
  add_layer_seeds(seeds);
  // Most changes would contradict the types that are stated.
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const auto [graph, runs] = random_graph(seed, false);
    ir::Graph hinted = graph;
    for (size_t id = 0; id < graph.symbols.size(); ++id) hinted.symbols[id].hint = runs.front()[id];
    std::string text;
    std::istringstream lines(to_string(hinted, false));
    for (std::string line; std::getline(lines, line); text += line + '\n') {
      if (line.starts_with('%') && line.find("constant(") == std::string::npos) line.resize(line.rfind(" : "));
    }
    seeds.push_back(text);
  }
  return seeds;
}

std::string text_words() {
  std::string words = "-1 2147483648 4611686018427387904 9223372036854775807 min( max( inf nan 0x external_cuda";
  for (const ir::Op op : ir::all_ops()) words += fmt::format(" {}( {}", op, info(op).attributes);
  for (const DType dtype : ir::kAllDTypes) words += fmt::format(" {}[", dtype);
  return words;
}

void parse_schema(const std::string& input) {
  const detail::OpScope scope("define", Location());
  require(detail::parse_schema(input).results > 0, "a schema has no result");
}

Seeds schema_seeds() {
  return {"scale(Tensor x, float factor=2.5e-1) -> Tensor",
          "ns::pool(Tensor x, Tensor? mask=None, *, int[] size=[2, -3], int n=1, bool b=True) -> (Tensor y, Tensor)"};
}

// Tensors.

void require_within(const Tensor& tensor, const std::string& input) {
  require(tensor.numel() * element_size(tensor.dtype()) <= std::ssize(input), "a tensor is larger than its file");
}

void parse_safetensors(const std::string& input) {
  for (const auto& [name, tensor] : load_safetensors(as_file(input))) require_within(tensor, input);
}

Seeds safetensors_seeds() {
  save_safetensors({{"flags", tensor(std::vector<uint8_t>{0, 1}, {2, 1})}, {"é", tensor(2.5)}}, scratch("seed"),
                   {{"step", "7"}});
  return {contents_of(scratch("seed")), contents_of("tests/frontend/training_state_version1.safetensors"),
          contents_of("tests/distributed/checkpoint_version1/checkpoint-1-rank-1-of-2.safetensors")};
}

void parse_npy(const std::string& input) { require_within(load_npy(as_file(input)), input); }

Seeds npy_seeds() {
  Seeds seeds;
  for (const Tensor& sample :
       {tensor(2.5), tensor(std::vector<int16_t>(6), {2, 3}), tensor(std::vector<uint8_t>(), {0})}) {
    save_npy(sample, scratch("seed"));
    std::string bytes = seeds.emplace_back(contents_of(scratch("seed")));
    seeds.push_back(bytes.replace(bytes.find("False"), 5, "True "));
  }
  return seeds;
}

struct Training {
  nn::Linear model{2, 1};
  optim::Adam optimizer{model.parameters()};
  GradScaler scaler{"cpu"};
  DataLoader loader{{tensor({1, 2, 3, 4, 5})}, {.batch_size = 2, .shuffle = true, .prefetch = 0}};

  TrainingState state() { return {&model, &optimizer, &scaler, &loader}; }
};

void parse_training_state(const std::string& input) {
  static auto& training = *new Training;
  load_training_state(training.state(), as_file(input));
  training.loader.begin();
}

/// The second has no checksums, so that changed values get through.
Seeds training_state_seeds() {
  save_training_state(Training().state(), scratch("seed"));
  save_safetensors(load_safetensors(scratch("seed")), scratch("plain"), {{"hagane_training_state", "1"}});
  return {contents_of(scratch("seed")), contents_of(scratch("plain"))};
}

// Saved programs.

/// With the length and the checksum that it should have.
std::string sealed(std::string program) {
  constexpr size_t kLengthOffset = 16;
  const uint64_t length = program.size();
  if (length < kLengthOffset + sizeof(length) + sizeof(codegen::Digest)) return program;
  std::memcpy(&program[kLengthOffset], &length, sizeof(length));
  const std::string_view covered(program.data(), length - sizeof(codegen::Digest));
  const codegen::Digest checksum = codegen::digest(covered);
  std::memcpy(&program[covered.size()], &checksum, sizeof(checksum));
  return program;
}

void parse_program(const std::string& input) {
  const ExportedProgram program = load_program(as_file(sealed(input)), {.trusted = input.size() % 2 == 0});
  const detail::StaticProgram& contents = detail::contents_of(program);
  ir::verify(contents.graph);
  to_string(program);
  for (const auto& [name, weight] : program.weights()) require_within(weight, input);
  contents.check_sizes(contents.graph.size_hints(), {});
}

Seeds program_seeds() {
  const Tensor mask = tensor(std::vector<uint8_t>{0, 1}).to(DType::Bool);
  const Tensor total = zeros({});
  const auto step = [&](Tensor x) {
    total.add_(x.sum());
    return cond(total > 0, [&](Tensor it) { return where(mask, it, 0); }, [](Tensor it) { return -it; }, {x});
  };
  detail::StaticProgram program = detail::contents_of(export_program(step, {ones({3, 2})}, {{0, 0, "n", 2, 9}}));
  program.carried.add({"machine", "kernel", "summary", {{"rows", 2}}, 1.5, true});
  detail::make_exported(program).save(scratch("seed"));
  return {contents_of(scratch("seed")), contents_of("tests/frontend/program_version1.hagane")};
}

// JSON.

void parse_tuning_file(const std::string& input) {
  const std::vector<codegen::TuningRecord> records = codegen::read_tuning_file(as_file(input));
  fs::remove(scratch("copy"));
  codegen::add_to_tuning_file(scratch("copy"), records);
  require(codegen::read_tuning_file(scratch("copy")) == records, "the records change when they are written");
}

Seeds tuning_file_seeds() { return {contents_of("tests/codegen/tuning_version1.json")}; }

void parse_checkpoint_index(const std::string& input) {
  if (!fs::exists(scratch("checkpoint"))) fs::copy("tests/distributed/checkpoint_version1", scratch("checkpoint"));
  as_file(input, "checkpoint/index.json");
  distributed::merge_checkpoint(scratch("checkpoint"), scratch("merged"));
}

Seeds checkpoint_index_seeds() { return {contents_of("tests/distributed/checkpoint_version1/index.json")}; }

void parse_deepspeed_config(const std::string& input) {
  const detail::OpScope scope("initialize", Location());
  const detail::DeepSpeedConfig config = detail::read_deepspeed_config(as_file(input), 2);
  require(config.micro_batch > 0 && config.accumulation > 0, "a step has no examples");
}

Seeds deepspeed_config_seeds() {
  return {R"({"train_batch_size": 16, "gradient_accumulation_steps": 2, "gradient_clipping": 1.0,
"zero_optimization": {"stage": 2, "overlap_comm": false}, "bf16": {"enabled": true},
"optimizer": {"type": "Adam", "params": {"lr": 1e-3, "betas": [0.9, 0.99], "eps": 1e-8, "adam_w_mode": false}}})",
          R"({"train_micro_batch_size_per_gpu": 4, "optimizer": {"type": "SGD", "params": {"momentum": 0.9}},
"fp16": {"enabled": true, "loss_scale": 0, "initial_scale_power": 8, "loss_scale_window": 10}})"};
}

}  // namespace

bool FuzzTarget::accepts(const std::string& input) const {
  constexpr const char* kConfession = "a bug in Hagane";
  try {
    parse(input);
    return true;
  } catch (const Error& error) {
    const bool is_quoted = input.find("ug in Hagane") != std::string::npos;  // an escape can supply the first letters
    require(std::strstr(error.what(), kConfession) == nullptr || is_quoted, error.what());
    return false;
  }
}

std::span<const FuzzTarget> fuzz_targets() {
  static const std::string kJson = R"(null true false [] {} "" -1 0.5 1e300 4294967297 9223372036854775808 \u00e9)";
  static const std::string kHeader = kJson + " BOOL U8 I8 I16 I32 I64 F16 BF16 F32 F64 __metadata__";
  static const std::vector<FuzzTarget> kAll = {
      {"hir", parse_text, text_seeds, text_words()},
      {"onnx", [](const std::string& input) { parse_onnx(as_file(input, "model.onnx")); }, onnx_seeds, onnx_words()},
      {"program", parse_program, program_seeds, text_words()},
      {"safetensors", parse_safetensors, safetensors_seeds, kHeader},
      {"npy", parse_npy, npy_seeds, "> | = b1 u1 i1 i2 i4 i8 f2 f4 f8 L, 4294967296, 9223372036854775807"},
      {"tuning", parse_tuning_file, tuning_file_seeds, kJson},
      {"schema", parse_schema, schema_seeds, "False inf nan 1e999 9223372036854775808 (a!)"},
      {"training_state", parse_training_state, training_state_seeds, kHeader},
      {"checkpoint", parse_checkpoint_index, checkpoint_index_seeds, kJson},
      {"deepspeed", parse_deepspeed_config, deepspeed_config_seeds, kJson}};
  return kAll;
}

const FuzzTarget& fuzz_target(std::string_view name) {
  const auto found = std::ranges::find(fuzz_targets(), name, &FuzzTarget::name);
  require(found != fuzz_targets().end(), fmt::format("there is no target `{}`", name));
  return *found;
}

}  // namespace hagane::testing
