#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ir/diagnostics.h"

namespace hagane::codegen {

/// The user's source, as far as it can be found from here. It reads no file that an untrusted model names, and only
/// those that are called like C++, Python or `.hir`.
class SourceFiles {
 public:
  /// Without its indentation. Empty if it cannot be had.
  std::string line(const ir::Origin& origin);

 private:
  std::map<std::string_view, std::vector<std::string>> files_;
};

}  // namespace hagane::codegen
