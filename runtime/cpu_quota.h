#pragma once

#include <filesystem>
#include <optional>

namespace hagane::runtime {

/// How many CPUs' worth of time the process's control groups allow it, rounded up: the least along its path in either
/// version of the hierarchy. Nothing if there is no limit, or no telling. `root` stands for "/".
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace hagane::runtime
