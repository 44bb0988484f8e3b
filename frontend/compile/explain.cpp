#include "frontend/compile/entry.h"
#include "frontend/ops/autocast.h"
#include "passes/memory/peak_report.h"

namespace hagane::detail {
namespace {

using passes::byte_size;

int64_t total_bytes(std::span<const ir::TensorType> types, std::span<const int64_t> symbols) {
  int64_t bytes = 0;
  for (const ir::TensorType& type : types) bytes += ir::evaluate(ir::byte_count(type), symbols);
  return bytes;
}

/// The CPU goes without saying.
std::string place_of(Device device) { return device.is_cuda() ? " on " + to_string(device) : ""; }

std::string describe_kernels(const Executable& program) {
  const codegen::Compiled& compiled = program.compiled();
  return fmt::format("{}{} ({} new, {} from disk{})", counted(compiled.kernels, "kernel"), place_of(program.device()),
                     compiled.new_kernels, compiled.disk_kernels,
                     compiled.tuned_kernels > 0 ? fmt::format(", {} tuned", compiled.tuned_kernels) : "");
}

std::string describe_peak(int64_t bytes, std::span<const passes::LiveBuffer> alive, std::span<const int64_t> symbols) {
  std::string text = fmt::format("peak memory {}\n", byte_size(bytes));
  for (const std::string& line : passes::largest_buffers(alive, symbols)) text += "    " + line + "\n";
  return text;
}

std::string describe_programs(const Entry& entry) {
  std::vector<int64_t> symbols;
  symbols.reserve(entry.program_symbols.size());
  for (const int symbol : entry.program_symbols) symbols.push_back(entry.hints[symbol]);
  const Backward* backward = entry.backward.get();
  const int64_t saved = backward != nullptr ? total_bytes(backward->saved_types, symbols) : 0;
  int64_t peak = saved + entry.forward.arena_bytes(symbols);
  for (const auto& storage : entry.recipes.storages) peak += total_bytes({storage.type.value.get(), 1}, entry.hints);

  std::vector<passes::LiveBuffer> alive = entry.forward.compiled().at_peak;
  std::string text =
      fmt::format("{}, {}, compile time {:.1f} ms, {}", counted(entry.nodes, "node"), describe_kernels(entry.forward),
                  entry.seconds * 1e3, describe_peak(peak, alive, symbols));
  if (backward == nullptr) return text;
  text += fmt::format("  backward: {} saved, ", byte_size(saved));
  const Executable* compiled = backward->compiled();
  if (compiled == nullptr) return text + "not compiled until it is needed\n";
  peak = saved + compiled->arena_bytes(symbols) + total_bytes(backward->gradient_types, symbols);
  // Of the forward program's buffers, those that it saves remain.
  std::erase_if(alive, [&](const auto& buffer) { return buffer.output < std::ssize(entry.recipes.storages); });
  std::ranges::copy(compiled->compiled().at_peak, std::back_inserter(alive));
  return text + fmt::format("{}, compile time {:.1f} ms, {}", describe_kernels(*compiled),
                            compiled->compiled().seconds * 1e3, describe_peak(peak, alive, symbols));
}

std::string describe_input(const Guards& guards, int index) {
  const InputGuard& input = guards.inputs[index];
  const std::string name = guards.input_name(index);
  if (input.same_as >= 0) return fmt::format("{} is {}", name, guards.input_name(input.same_as));
  std::string text = fmt::format("{} is {}{} with strides {}", name, input.layout->dtype,
                                 ir::to_string(input.layout->sizes), ir::to_string(input.layout->strides));
  text += place_of(input.device);
  if (input.requires_grad) text += ", requires grad";
  if (input.has_grad) text += *input.has_grad ? ", has a grad" : ", has no grad";
  if (const int first = input.slot >= 0 ? guards.slots[input.slot].first_input : index; first != index) {
    text += ", shares storage with " + guards.input_name(first);
  }
  return text;
}

std::vector<std::string> describe_guards(const Guards& guards) {
  std::vector<std::string> lines = {guards.grad_enabled ? "grad mode is on" : "grad mode is off"};
  if (guards.autocast != AutocastState()) lines.push_back(describe_autocast(guards.autocast));
  for (int i = 0; i < std::ssize(guards.inputs); ++i) {
    if (guards.inputs[i].source == InputGuard::Source::Argument) lines.push_back(describe_input(guards, i));
  }
  for (const ArgumentGuard& argument : guards.arguments) {
    if (argument.value) lines.push_back(fmt::format("{} is {}", argument.name, *argument.value));
  }
  for (size_t id = 0; id < guards.symbols.size(); ++id) {
    const SymbolSource& source = guards.symbols[id];
    if (source.kind == SymbolSource::Kind::Argument)
      lines.push_back(fmt::format("{} is s{}", guards.arguments[source.index].name, id));
  }
  for (const SizeGuard& guard : guards.sizes) lines.push_back(to_string(guard));

  std::map<std::string, std::vector<int64_t>> settings;
  for (const SettingUse& use : guards.settings) {
    if (use.is_guarded) settings[use.name].push_back(use.initial);
  }
  for (const auto& [name, values] : settings) {
    const bool is_uniform = std::ranges::count(values, values[0]) == std::ssize(values);
    lines.push_back(fmt::format("{} is {}", name, is_uniform ? std::to_string(values[0]) : "unchanged"));
    if (values.size() > 1) lines.back() += fmt::format(" in {} places", values.size());
  }
  if (const auto captured = std::ranges::count(guards.inputs, InputGuard::Source::Captured, &InputGuard::source)) {
    lines.push_back(counted(captured, "captured tensor") + ": not reassigned, and unchanged in requires_grad");
  }
  return lines;
}

}  // namespace

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string explain_entry(const Entry& entry, int number) {
  std::string text = fmt::format("trace {}: ", number);
  text += entry.break_reason.empty() ? describe_programs(entry)
                                     : "runs lazily after a graph break at " + entry.break_reason + "\n";
  if (!entry.cause.empty()) text += "  recompiled because " + entry.cause + "\n";
  text += "  guards:\n";
  for (const std::string& line : describe_guards(entry.guards)) text += "    " + line + "\n";
  return text;
}

}  // namespace hagane::detail
