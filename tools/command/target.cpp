#include "tools/command/target.h"

#include <charconv>

#include "codegen/driver.h"

namespace hagane::command {
namespace {

std::optional<int> number_after(std::string_view prefix, std::string_view text) {
  if (!text.starts_with(prefix)) return std::nullopt;
  int number = -1;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data() + prefix.size(), end, number).ptr != end || number < 0) return std::nullopt;
  return number;
}

codegen::gpu::Target typical_gpu(int architecture) {
  if (const codegen::gpu::Target oldest; architecture <= oldest.architecture) {
    if (architecture == oldest.architecture) return oldest;
    ir::fail({"--target"}, "Hagane needs sm_{} or later, not sm_{}", oldest.architecture, architecture);
  }
  switch (architecture) {
    case 86: return {architecture, 84, 99 << 10};
    case 90: return {architecture, 132, 227 << 10};
    case 100:
    case 103: return {architecture, 148, 227 << 10};
    default: return {architecture, 128, 99 << 10};
  }
}

}  // namespace

std::optional<Target> Target::parse(std::string_view text) {
  if (text == "cpu") return Target{};
  if (text == "cuda") return Target{Kind::Gpu};
  if (const auto device = number_after("cuda:", text)) return Target{Kind::Gpu, *device};
  if (const auto architecture = number_after("cuda:sm_", text)) return Target{Kind::Architecture, *architecture};
  return std::nullopt;
}

codegen::gpu::Target Target::gpu() const {
  return kind == Kind::Gpu ? codegen::cuda_target(number) : typical_gpu(number);
}

}  // namespace hagane::command
