#include "frontend/python/saving.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "frontend/export/saved_program.h"
#include "frontend/python/conversions.h"
#include "ir/rewrite.h"

namespace hagane::python {
namespace {

using Relation = ir::Constraint::Relation;

/// From (left, "<=", right).
ir::Constraint to_constraint(nb::handle parts) {
  const auto sign = nb::cast<std::string>(parts[1]);
  const Relation relation = sign == "==" ? Relation::Equal : sign == "!=" ? Relation::NotEqual : Relation::LessOrEqual;
  return {to_size(parts[0]), relation, to_size(parts[2])};
}

/// The graph's last inputs are the weights, whose dense tensors the caller keeps alive.
void save_program(const nb::bytes& path, const ir::Graph& graph, const std::vector<std::string>& symbol_names,
                  const std::vector<std::string>& output_names, const std::vector<uintptr_t>& weight_addresses,
                  const nb::list& constraints) {
  detail::StaticProgram program = {.graph = remove_dead_nodes(graph)};
  for (size_t id = 0; id < symbol_names.size(); ++id) program.graph.symbols.at(id).name = symbol_names[id];
  for (size_t i = 0; i < output_names.size(); ++i) program.graph.outputs.at(i).name = output_names[i];
  for (const uintptr_t address : weight_addresses)
    program.weights.emplace_back(detail::WeightBytes(), reinterpret_cast<std::byte*>(address));
  for (const nb::handle constraint : constraints) add_constraint(program.constraints, to_constraint(constraint));
  const std::string file(path.c_str(), path.size());
  const nb::gil_scoped_release unlocked;
  write_program(program, file, {"export"});
}

}  // namespace

void bind_saving(nb::module_& module) { module.def("save_program", save_program); }

}  // namespace hagane::python
