#pragma once

#include <set>

#include "codegen/tune/search.h"
#include "codegen/tune/workbench.h"
#include "tests/catch.h"

namespace hagane::codegen {

/// Runs each candidate once, and lets none win.
struct Checker : Judge {
  explicit Checker(Workbench& bench) : bench(bench) {}

  double time(const Trial& code) override {
    if (checked.insert(&code).second) CHECK(bench.is_right(code));
    return 1;
  }
  bool is_right(const Trial& /*code*/) override { return true; }

  Workbench& bench;
  std::set<const Trial*> checked;
};

}  // namespace hagane::codegen
