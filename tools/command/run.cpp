#include <filesystem>
#include <set>

#include "frontend/files/file.h"
#include "tools/command/compiled_model.h"
#include "tools/command/preview.h"
#include "tools/command/subcommands.h"

namespace hagane::command {
namespace {

/// Names come from the model's file, so they must not lead out of the folder, nor overwrite one another.
void check_file_names(const std::vector<const NamedArray*>& results) {
  std::set<std::string_view> seen;
  for (const NamedArray* result : results) {
    const std::string& name = result->name();
    if (name.empty() || name.find('/') != std::string::npos || name.find('\0') != std::string::npos) {
      ir::fail({"--output"}, "the result {} cannot name a file", detail::quote(name));
    }
    if (!seen.insert(name).second) ir::fail({"--output"}, "two results are named {}", detail::quote(name));
  }
}

void save(const std::vector<const NamedArray*>& results, const std::filesystem::path& folder) {
  check_file_names(results);
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) ir::fail({"--output"}, "cannot create {}: {}", folder.string(), error.message());
  for (const NamedArray* result : results) result->save_npy(folder / (result->name() + ".npy"));
}

}  // namespace

void run(const ModelOptions& options, const std::string& output_folder, Reference reference) {
  const CompiledModel model(options);
  Expected expected = {};
  if (reference != Reference::None) expected = expect(model, reference);
  model.call();
  const std::vector<const NamedArray*> results = model.results();
  if (!output_folder.empty()) save(results, output_folder);
  if (reference != Reference::None) return verify(model, std::move(expected));
  for (const NamedArray* result : results) fmt::print("{}", preview(*result));
}

}  // namespace hagane::command
