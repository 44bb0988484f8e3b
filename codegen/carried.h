#pragma once

#include <map>
#include <string>
#include <vector>

#include "codegen/digest.h"
#include "codegen/tune/tuning_file.h"

namespace hagane::codegen {

/// What a saved program takes along from one compile to the next. Both are found by keys that cover the CPU, so on
/// another they are simply missed.
struct Carried {
  std::vector<TuningRecord> records;
  std::map<Digest, std::string> objects;  // by `object_key`

  /// In place of the one for the same kernel and machine.
  void add(const TuningRecord& record) {
    std::erase_if(records,
                  [&](const auto& old) { return old.machine == record.machine && old.kernel == record.kernel; });
    records.push_back(record);
  }
};

}  // namespace hagane::codegen
