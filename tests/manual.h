// What the examples of the manual may take for granted. See manual.cmake.
#pragma once

#include <hagane/export.h>
#include <hagane/hagane.h>
#include <hagane/onnx.h>

#include <iostream>

#include "tests/catch.h"
#include "tests/support/temporary_folder.h"

namespace hg = hagane;
namespace nn = hagane::nn;

/// In an empty folder, for the files that it writes.
inline void follow(void (*example)()) {
  const hg::testing::TemporaryFolder folder;
  std::filesystem::current_path(folder.path());
  example();
}
