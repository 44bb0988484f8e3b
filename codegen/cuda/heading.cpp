#include "codegen/cuda/heading.h"

#include "codegen/cuda/spelling.h"

namespace hagane::codegen::cuda {
namespace {

std::string signature(std::string text, std::span<const Parameter> parameters) {
  constexpr size_t kWidth = 110;
  text += '(';
  for (size_t line = 0; const Parameter& parameter : parameters) {
    const std::string declaration = parameter.type + " " + parameter.name;
    const bool is_full = text.size() - line + declaration.size() > kWidth;
    if (is_full) line = text.size();
    if (&parameter != parameters.data()) text += is_full ? ",\n    " : ", ";
    text += declaration;
  }
  return text + ')';
}

}  // namespace

std::string heading(const ir::loop::Function& function, const Entry& entry, const SourceOptions& options,
                    std::span<const Parameter> arguments, const std::set<DType>& shared) {
  const bool is_bundle = options.members > 0;
  const size_t row = 1 + arguments.size();
  std::vector<Parameter> parameters(arguments.begin(), arguments.end());
  if (is_bundle) parameters = {{fmt::format("const __grid_constant__ Table<{}>", options.members * row), "members"}};
  if (entry.takes_round) parameters.push_back({"i64", "turn"});
  if (entry.takes_status) parameters.insert(parameters.end(), {{"Status*", "status"}, {"i64", "site"}});

  std::string text = fmt::format("// {} blocks of {} threads", function.tasks, function.threads);
  if (is_bundle) text += fmt::format(" for each of {} members", options.members);
  if (function.scratch_bytes != 0) text += fmt::format(", with {} bytes of shared memory", function.scratch_bytes);
  text += fmt::format("\nextern \"C\" __global__ void __launch_bounds__({})\n{} {{\n  take_turn();\n", function.threads,
                      signature(entry.name, parameters));
  if (options.yields_to_failure) text += "  if (status->failed) return;\n";
  if (!shared.empty()) text += "  extern __shared__ __align__(16) unsigned char shared[];\n";
  for (const DType dtype : shared)
    text += fmt::format("  {0}* const shared_{0} = reinterpret_cast<{0}*>(shared);\n", type_name(dtype));
  if (!is_bundle) return text + "  const int block = blockIdx.x, thread = threadIdx.x;\n";

  text += fmt::format("  const i64* const member = row_of_block<{}>(members);\n", row);
  for (int word = 1; const auto& [type, name] : arguments)
    text += fmt::format("  const auto {} = bit_cast<{}>(member[{}]);\n", name, type, word++);
  return text + "  const int block = blockIdx.x - member[0], thread = threadIdx.x;\n";
}

}  // namespace hagane::codegen::cuda
