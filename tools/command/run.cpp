#include <climits>
#include <filesystem>
#include <set>

#include "frontend/files/file.h"
#include "tools/command/compiled_model.h"
#include "tools/command/preview.h"
#include "tools/command/subcommands.h"

namespace hagane::command {
namespace {

/// All is checked before anything is written, so that the folder does not mix the results of two runs.
void check_files(const std::vector<const NamedArray*>& results) {
  std::set<std::string> seen;
  for (const NamedArray* result : results) {
    const std::string file = file_name_for(result->name());
    if (file.size() > NAME_MAX) ir::fail({"--output"}, "the name {} is too long for a file", detail::quote(file));
    if (result->type().dtype == DType::BFloat16)
      ir::fail({"--output"}, "NumPy has no bf16, so the result {} needs a cast", detail::quote(result->name()));
    if (!seen.insert(file).second) ir::fail({"--output"}, "two results would be saved as {}", detail::quote(file));
  }
}

void save(const std::vector<const NamedArray*>& results, const std::filesystem::path& folder) {
  check_files(results);
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) ir::fail({"--output"}, "cannot create {}: {}", folder.string(), error.message());
  for (const NamedArray* result : results) result->save_npy(folder / file_name_for(result->name()));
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
