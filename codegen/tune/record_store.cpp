#include "codegen/tune/record_store.h"

#include <cstdio>

#include "codegen/carried.h"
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

bool consults_records(const Tuning& tuning) {
  return tuning.search || !tuning.file.empty() || (tuning.brought != nullptr && !tuning.brought->records.empty());
}

void note_used(const TuningRecord& record, const Tuning& tuning) {
  if (tuning.to_take != nullptr && !record.choices.empty()) tuning.to_take->add(record);
}

RecordStore::RecordStore(const Tuning& tuning)
    : brought_(tuning.brought), path_(tuning.file), is_named_(!tuning.file.empty()) {
  std::error_code error;
  if (is_named_ && !tuning.search && !fs::exists(path_, error) && !error)
    ir::fail({}, "tuning file {}: there is no such file, and only the mode max-autotune makes one", tuning.file);
  if (is_named_) on_file_ = read_tuning_file(path_);
  if (is_named_ || !tuning.search) return;
  const std::optional<DiskCache> cache = DiskCache::from_environment();
  if (!cache) return;
  is_writable_ = !cache->prepare();
  path_ = cache->tuning_file();
  try {
    on_file_ = read_tuning_file(path_);
  } catch (const Error& problem) {  // nothing in the cache is worth an answer
    report(tuning, fmt::format("{}. Tuning goes on without it", problem.what()));
  }
}

std::map<std::string, TuningRecord> RecordStore::read(const std::string& machine) const {
  std::map<std::string, TuningRecord> known;
  const auto take = [&](const std::vector<TuningRecord>& records) {
    for (const TuningRecord& record : records) {
      if (record.machine == machine) known[record.kernel] = record;
    }
  };
  if (brought_ != nullptr) take(brought_->records);
  take(on_file_);
  return known;
}

void RecordStore::add(std::span<const TuningRecord> records) {
  if (is_named_) return add_to_tuning_file(path_, records);
  try {
    if (is_writable_) add_to_tuning_file(path_, records, kMostRecordsInCache, IfDamaged::Replace);
  } catch (const Error&) {
    is_writable_ = false;
  }
}

std::string RecordStore::whereabouts() const {
  return is_named_ || is_writable_ ? "kept in " + path_.string() : "not kept, as the cache is off or cannot be written";
}

}  // namespace hagane::codegen
