#include "codegen/disk_cache.h"
#include "codegen/tune/tuning_file.h"
#include "tools/command/subcommands.h"

namespace hagane::command {
namespace {

constexpr std::string_view kIsOff = "the cache is off: HAGANE_CACHE_DIR is `off`, or neither it nor HOME is set\n";

double mebibytes(int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace

void cache_info() {
  const std::optional<codegen::DiskCache> cache = codegen::DiskCache::from_environment();
  if (!cache) return fmt::print("{}", kIsOff);
  const auto [entries, bytes] = cache->usage();
  fmt::print("folder   {}\n", cache->folder().string());
  fmt::print("kernels  {}\n", entries);
  fmt::print("size     {:.1f} of {:.0f} MiB\n", mebibytes(bytes), mebibytes(cache->capacity()));
  if (const std::optional<std::string> problem = cache->prepare()) return fmt::print("problem  {}\n", *problem);
  fmt::print("tuned    {} in {}\n", codegen::read_tuning_file(cache->tuning_file()).size(),
             cache->tuning_file().string());
}

void cache_clear() {
  const std::optional<codegen::DiskCache> cache = codegen::DiskCache::from_environment();
  if (!cache) return fmt::print("{}", kIsOff);
  const auto [entries, bytes] = cache->clear();
  fmt::print("removed {} kernel{} ({:.1f} MiB) from {}\n", entries, entries == 1 ? "" : "s", mebibytes(bytes),
             cache->folder().string());
  if (std::error_code ignored; std::filesystem::exists(cache->tuning_file(), ignored)) {
    fmt::print("kept {}; delete it to tune again\n", cache->tuning_file().string());
  }
}

}  // namespace hagane::command
