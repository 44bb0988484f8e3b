#include "frontend/export/static_program.h"

#include <algorithm>

#include "ir/callee.h"
#include "ir/text.h"
#include "ir/text/scanner.h"
#include "ir/verifier.h"
#include "runtime/allocator.h"

namespace hagane::detail {
namespace {

/// Solves `size == value` if one symbol in it is unknown, and it is a multiple of that plus a constant.
bool solve(const ir::Expr& size, int64_t value, KnownSizes& known) {
  const ir::Expr rest =
      ir::substitute(size, [&](const ir::Atom& leaf) -> std::optional<ir::Expr> { return known[leaf.id]; });
  if (rest.monomials().size() != 1) return false;
  const auto& [coefficient, factors] = rest.monomials().front();
  if (factors.size() != 1 || factors.front()->kind != ir::Atom::Kind::Symbol) return false;
  const std::optional<ir::Expr> solution = ir::divide_exactly(value - ir::Expr(rest.constant()), coefficient);
  if (!solution || solution->constant() < 0) return false;
  known[factors.front()->id] = solution->constant();
  return true;
}

}  // namespace

WeightBytes allocate_weight(int64_t bytes) {
  const auto owner = std::make_shared<runtime::Allocation>(bytes, ir::Origin{"weights"});
  return {owner, owner->data()};
}

bool StaticProgram::is_updated(int input) const {
  return std::ranges::count(graph.updates, input, &ir::Update::input) > 0;
}

std::span<std::byte> StaticProgram::weight(int input) const {
  return {weights[input - arguments()].get(), static_cast<size_t>(byte_count(input_type(input)).constant())};
}

void StaticProgram::check_sizes(std::span<const int64_t> symbols, const ir::Origin& origin) const {
  for (const ir::Constraint& constraint : constraints) {
    if (constraint.holds(symbols)) continue;
    ir::fail(origin, "the program needs {}, but has {}", to_string(constraint, graph.symbol_names()),
             describe_symbols(graph, symbols));
  }
  ir::check_sizes(graph, symbols);
}

std::string to_string(const StaticProgram& program) {
  std::string text = to_string(program.graph);
  if (!program.weights.empty() || !program.constraints.empty()) text += '\n';
  for (int input = program.arguments(); input < std::ssize(program.graph.inputs()); ++input) {
    text += fmt::format("# {} {}: {} bytes\n", program.is_updated(input) ? "state" : "weight",
                        ir::text::quote(program.graph.inputs()[input].name), program.weight(input).size());
  }
  for (const ir::Constraint& constraint : program.constraints)
    text += fmt::format("# constraint {}\n", to_string(constraint, program.graph.symbol_names()));
  return text;
}

std::string describe_symbols(const ir::Graph& graph, std::span<const int64_t> symbols) {
  std::string text;
  for (size_t id = 0; id < symbols.size(); ++id)
    text += fmt::format("{}{} = {}", id > 0 ? ", " : "", graph.symbols[id].name, symbols[id]);
  return text;
}

StaticProgram with_fixed_sizes(StaticProgram program, std::span<const int64_t> symbols) {
  program.check_sizes(symbols, {});
  program.graph = ir::with_symbols(program.graph, {symbols.begin(), symbols.end()}, {});
  program.constraints.clear();
  return program;
}

void solve_sizes(const ir::Graph& graph, const std::map<int, ir::Sizes>& given, KnownSizes& known) {
  for (bool progress = !known.empty(); progress;) {
    progress = false;
    for (const auto& [position, sizes] : given) {
      const ir::Shape& shape = graph.type(graph.inputs()[position].value).shape;
      if (shape.size() != sizes.size()) continue;
      for (size_t axis = 0; axis < shape.size(); ++axis) progress |= solve(shape[axis], sizes[axis], known);
    }
  }
}

}  // namespace hagane::detail
