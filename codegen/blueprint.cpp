#include "codegen/blueprint.h"

#include <algorithm>
#include <map>
#include <set>

#include "codegen/work.h"
#include "ir/array.h"

namespace hagane::codegen {
namespace {

using ir::Instruction;
using Launches = std::span<const passes::Launch>;

constexpr size_t kMostListed = 4;

template <class T>
void add_once(std::vector<T>& list, const T& item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

std::string listed(const std::vector<std::string>& items, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < items.size() && i <= kMostListed; ++i)
    text.append(i > 0 ? separator : "").append(i < kMostListed || items.size() == i + 1 ? items[i] : "...");
  return text;
}

template <class Access>
std::vector<int> values_of(const passes::Launch& launch, const std::vector<Access>& accesses) {
  std::vector<int> values;
  for (size_t first = 0; first < launch.values.size(); first += launch.kernel.buffers.size()) {
    for (const Access& access : accesses) {
      if (access.buffer >= 0) add_once(values, launch.values[first + access.buffer]);
    }
  }
  return values;
}

int weight_of(const Instruction& instruction) {
  if (instruction.kind == Instruction::Kind::Dot || instruction.kind == Instruction::Kind::Attend) return 2;
  return instruction.kind == Instruction::Kind::Apply ? 0 : 1;
}

/// That of the last product, or else of the last reduction, or else of the last op.
ir::Origin main_origin(Launches launches) {
  const Instruction* main = nullptr;
  for (const passes::Launch& launch : launches) {
    for (const Instruction& it : launch.kernel.body) {
      if (does_work(launch.kernel, it) && (main == nullptr || weight_of(it) >= weight_of(*main))) main = &it;
    }
  }
  return main != nullptr ? main->origin : ir::Origin();
}

std::string shapes_of(const Blueprint& blueprint, Launches launches, std::span<const int64_t> symbols) {
  const auto describe = [&](std::vector<int> (*values_in)(const passes::Launch&)) {
    std::vector<std::string> types;
    for (const passes::Launch& launch : launches) {
      for (const int value : values_in(launch)) {
        const passes::PlannedValue& planned = blueprint.plan.values[value];
        if (planned.node < 0 || planned.placement.space == passes::Placement::Space::Band) continue;
        const ir::TensorType& type = blueprint.graph.type({planned.node});
        types.push_back(fmt::format("{}{}", type.dtype, ir::to_string(ir::evaluate(type.shape, symbols))));
      }
    }
    return types.empty() ? "()" : listed(types, ", ");
  };
  return describe(loaded_values) + " -> " + describe(stored_values);
}

}  // namespace

int Blueprint::first_of_step(int kernel) const {
  for (int first = kernel; first >= 0 && plan.launches[first].kernel.serial; --first) {
    if (const auto& band = plan.launches[first].band) return first + band->kernels > kernel ? first : kernel;
  }
  return kernel;
}

runtime::KernelLabel Blueprint::label(int kernel, std::span<const int64_t> symbols) const {
  const int first = first_of_step(kernel);
  const Launches launches = std::span(plan.launches).subspan(first, kernel - first + 1);
  const auto [bytes, operations] = work_of(plan, first, symbols);
  return {name_of(launches),   shapes_of(*this, launches, symbols),
          source_of(launches), main_origin(launches),
          operations,          bytes};
}

std::vector<int> loaded_values(const passes::Launch& launch) { return values_of(launch, launch.kernel.body); }

std::vector<int> stored_values(const passes::Launch& launch) { return values_of(launch, launch.kernel.stores); }

bool does_work(const ir::Kernel& kernel, const Instruction& instruction) {
  using Kind = Instruction::Kind;
  if (kernel.callee) return &instruction == &*std::ranges::find(kernel.body, Kind::Constant, &Instruction::kind);
  return instruction.kind != Kind::Constant && instruction.kind != Kind::Index && instruction.kind != Kind::Load;
}

std::string op_name(const Instruction& instruction) {
  std::string_view name = instruction.origin.op;
  if (name.empty() && instruction.kind == Instruction::Kind::Dot) name = "matmul";
  if (name.empty() && instruction.kind == Instruction::Kind::Sort) name = "sort";
  if (name.empty()) name = to_string(instruction.op);
  return fmt::format("{}{}", name, instruction.origin.backward && !name.ends_with("backward") ? "_backward" : "");
}

std::string name_of(Launches launches) {
  std::vector<std::string> names;
  bool loads = false;
  for (const passes::Launch& launch : launches) {
    for (const Instruction& instruction : launch.kernel.body) {
      if (does_work(launch.kernel, instruction)) add_once(names, op_name(instruction));
      loads |= instruction.buffer >= 0;
    }
  }
  if (names.empty()) return loads ? "copy" : "fill";
  return listed(names, "+");
}

std::string source_of(Launches launches) {
  std::map<std::string_view, std::set<int>> lines;
  for (const passes::Launch& launch : launches) {
    for (const Instruction& it : launch.kernel.body) {
      if (does_work(launch.kernel, it) && !it.origin.file.empty()) lines[it.origin.file].insert(it.origin.line);
    }
  }
  std::vector<std::string> files;
  for (const auto& [file, numbers] : lines) {
    std::vector<std::string> places;
    for (const int line : numbers)
      places.push_back(places.empty() ? ir::place({{}, file, line}) : std::to_string(line));
    files.push_back(listed(places, ","));
  }
  return listed(files, " ");
}

}  // namespace hagane::codegen
