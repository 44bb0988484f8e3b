#pragma once

#include <cstdint>
#include <fstream>
#include <string>

/// A size that Linux reports for this process, such as "VmRSS".
inline int64_t status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field + ":") {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}
