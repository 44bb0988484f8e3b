#include "codegen/tune/record_store.h"

#include <cstdio>

#include "codegen/cpu/jit.h"
#include "codegen/disk_cache.h"

namespace hagane::codegen {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostRecordsInCache = 4096;

}  // namespace

std::string describe_machine(const Target& target) {
  return fmt::format("{}, {}-bit vectors, {} thread{}", cpu::host_machine().cpu, 8 * target.vector_bytes,
                     target.threads, target.threads == 1 ? "" : "s");
}

std::string describe_machine(const gpu::Target& target) {
  return fmt::format("sm_{}, {} multiprocessors", target.architecture, target.multiprocessors);
}

void report(const Tuning& tuning, const std::string& line) {
  if (tuning.report) return tuning.report(line);
  std::fputs(fmt::format("hagane: {}\n", line).c_str(), stderr);
}

bool is_worth_searching(const TuningRecord& record, const Tuning& tuning) {
  return tuning.search && !record.complete && (record.budget == 0 || tuning.seconds > record.budget);
}

RecordStore::RecordStore(const Tuning& tuning) : path_(tuning.file), is_named_(!tuning.file.empty()) {
  std::error_code error;
  if (is_named_ && !tuning.search && !fs::exists(path_, error) && !error)
    ir::fail({}, "tuning file {}: there is no such file, and only the mode max-autotune makes one", tuning.file);
  if (is_named_) return;
  const std::optional<DiskCache> cache = DiskCache::from_environment();
  if (!cache) return;
  is_writable_ = !cache->prepare();
  if (is_writable_ || fs::exists(cache->tuning_file(), error)) path_ = cache->tuning_file();
}

std::map<std::string, TuningRecord> RecordStore::read(const std::string& machine) const {
  std::map<std::string, TuningRecord> known;
  if (path_.empty()) return known;
  for (const TuningRecord& record : read_tuning_file(path_)) {
    if (record.machine == machine) known[record.kernel] = record;
  }
  return known;
}

void RecordStore::add(std::span<const TuningRecord> records) {
  if (is_named_) return add_to_tuning_file(path_, records);
  try {
    if (is_writable_) add_to_tuning_file(path_, records, kMostRecordsInCache);
  } catch (const Error&) {
    is_writable_ = false;
  }
}

std::string RecordStore::whereabouts() const {
  return is_named_ || is_writable_ ? "kept in " + path_.string() : "not kept, as the cache is off or not writable";
}

}  // namespace hagane::codegen
