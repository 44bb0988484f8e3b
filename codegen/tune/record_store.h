#pragma once

#include <map>

#include "codegen/lower/gpu/target.h"
#include "codegen/lower/target.h"
#include "codegen/tune/tuning.h"
#include "codegen/tune/tuning_file.h"

namespace hagane::codegen {

/// What a record calls this machine.
std::string describe_machine(const Target& target);
std::string describe_machine(const gpu::Target& target);

/// Shows the user a line of a search's progress.
void report(const Tuning& tuning, const std::string& line);

/// Running again with the same budget searches nothing, and a larger one goes on where the last one stopped.
bool is_worth_searching(const TuningRecord& record, const Tuning& tuning);

/// Whether any schedule may come from elsewhere than the heuristics.
bool consults_records(const Tuning& tuning);

/// Lets a saved program take the record along.
void note_used(const TuningRecord& record, const Tuning& tuning);

/// The tuning file that the user named, or else for a search the cache's, over what a saved program has brought.
class RecordStore {
 public:
  /// Without a search, it is an Error if the named file does not exist.
  explicit RecordStore(const Tuning& tuning);

  /// As they were when the store was made, by their keys.
  std::map<std::string, TuningRecord> read(const std::string& machine) const;
  /// Only for a file that the user named is it an Error if they cannot be kept.
  void add(std::span<const TuningRecord> records);
  std::string whereabouts() const;

 private:
  const Carried* brought_;
  std::filesystem::path path_;
  std::vector<TuningRecord> on_file_;
  bool is_named_;
  bool is_writable_ = false;
};

}  // namespace hagane::codegen
