// The tuning file, whose format is in docs/tuning.md.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "codegen/lower/choices.h"

namespace hagane::codegen {

/// What searching has found for one kernel on one machine.
struct TuningRecord {
  std::string machine;
  std::string kernel;     // its key
  std::string summary;    // for people
  Choices choices;        // none if the heuristic's schedule is the best known
  double budget = 0;      // of the last search of its program that ran to its end, in seconds
  bool complete = false;  // no candidate is left to try

  bool operator==(const TuningRecord&) const = default;
};

/// Oldest first. A file that is missing or empty has none; one that is damaged or of a later version is an Error.
std::vector<TuningRecord> read_tuning_file(const std::filesystem::path& path);

enum class IfDamaged : bool { Refuse, Replace };

/// Adds records in place of those for the same kernel and machine, and keeps the newest `limit` of all. The file is
/// replaced whole, and other processes may be adding to it at the same time. An Error leaves it as it was. A file of
/// another version does not count as damaged.
void add_to_tuning_file(const std::filesystem::path& path, std::span<const TuningRecord> records,
                        size_t limit = SIZE_MAX, IfDamaged if_damaged = IfDamaged::Refuse);

}  // namespace hagane::codegen
