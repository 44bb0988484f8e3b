#include "codegen/verify/reproducer.h"

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "codegen/whole_file.h"
#include "ir/npy_header.h"
#include "ir/text.h"
#include "ir/text/scanner.h"

namespace hagane::codegen {
namespace {

namespace fs = std::filesystem;

/// With the call's sizes as its hints, and with inputs that can name files.
ir::Graph for_call(const ir::Graph& graph, std::span<const int64_t> symbols) {
  std::set<std::string_view> plain_names;
  for (const ir::Port& input : graph.inputs()) {
    if (ir::text::is_plain_name(input.name)) plain_names.insert(input.name);
  }
  ir::Graph copy;
  copy.symbols = graph.symbols;
  copy.outputs = graph.outputs;
  copy.updates = graph.updates;
  for (size_t id = 0; id < symbols.size(); ++id) copy.symbols[id].hint = symbols[id];
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const size_t input = copy.inputs().size();
    if (graph[id].op != ir::Op::Input) {
      copy.append(graph[id]);
    } else if (plain_names.size() == graph.inputs().size()) {
      copy.add_input(graph.inputs()[input].name, graph[id].types[0], graph[id].origin);
    } else {
      copy.add_input(fmt::format("x{}", input), graph[id].types[0], graph[id].origin);
    }
  }
  return copy;
}

/// NumPy has no bfloat16, so the file holds its bits as int16.
std::string as_npy(const ir::Array& array) {
  std::string file = ir::npy_header(array.dtype() == DType::BFloat16 ? DType::Int16 : array.dtype(), array.sizes());
  return file.append(reinterpret_cast<const char*>(array.bytes().data()), array.bytes().size());
}

}  // namespace

std::string write_reproducer(const ir::Graph& graph, const CallRecord& call, std::string_view flags) {
  std::error_code error;
  std::string folder = fs::temp_directory_path(error) / "hagane-fault-XXXXXX";
  if (!error && mkdtemp(folder.data()) == nullptr) error.assign(errno, std::generic_category());
  const auto write = [&](const std::string& name, std::string_view bytes) {
    if (!error) error = publish(fs::path(folder) / name, bytes, 0600, Durability::Cached);
  };
  const ir::Graph saved = for_call(graph, call.symbols);
  write("fault.hir", to_string(saved));
  for (size_t i = 0; i < call.inputs.size(); ++i) write(saved.inputs()[i].name + ".npy", as_npy(call.inputs[i]));
  if (error) return fmt::format("The call could not be saved in {}: {}", folder, error.message());
  return fmt::format("To repeat it: hagane run {} --inputs {}{} --verify interpreter",
                     shell_word(folder + "/fault.hir"), shell_word(folder), flags);
}

std::string shell_word(std::string_view text) {
  constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/";
  if (text.find_first_not_of(kPlain) == std::string_view::npos) return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "'";
}

}  // namespace hagane::codegen
