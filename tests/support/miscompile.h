// Faults for verify mode to find. Inline, so that only the tests that use it need to link the compiler.
#pragma once

#include <hagane/threads.h>

#include <cstdlib>
#include <optional>
#include <string>

#include "codegen/compile_kernels.h"
#include "codegen/cuda/compile.h"
#include "codegen/driver.h"
#include "passes/optimize.h"
#include "tests/support/hir.h"
#include "tests/support/temporary_folder.h"

namespace hagane::testing {

/// Gives `right`'s kernels the code of `wrong`'s in the cache, from which every later compile takes it. Their sizes
/// should be no other test's.
template <class Workload>
void miscompile(const ir::Graph& right, const ir::Graph& wrong, const auto& target, passes::Processor processor) {
  const passes::Plan right_plan = passes::plan(passes::optimize(right, {}, processor), processor);
  const passes::Plan wrong_plan = passes::plan(passes::optimize(wrong, {}, processor), processor);
  const Workload workload = {wrong_plan, target, wrong_plan.hints};
  const auto code = compile_kernels(workload, group_launches(workload), {}).code;
  using Code = std::remove_const_t<typename decltype(code)::value_type::element_type>;
  for (const codegen::DistinctKernel& kernel : group_launches(Workload{right_plan, target, right_plan.hints}))
    codegen::CodeCache<Code>::shared().insert(key_with_choices(kernel), code.at(kernel.launches.front()));
}

inline void miscompile(const ir::Graph& right, const ir::Graph& wrong) {
  codegen::Target target = codegen::cpu::host_target();
  target.threads = get_num_threads();
  miscompile<codegen::Workload>(right, wrong, target, passes::Processor::Cpu);
}

/// Three kernels, of which the second applies `op`.
inline ir::Graph three_layers(std::string_view op, int rows) {
  return hir(
      fmt::format("input x : f32[{}, 17]; input u : f32[17, 19]; input v : f32[19, 23]; input w : f32[23, 5];"
                  "output y = matmul({}(matmul(tanh(matmul(x, u)), v)), w)",
                  rows, op));
}

/// Sets a variable of the environment for as long as it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* const old = std::getenv(name)) previous_ = old;
    setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { previous_ ? setenv(name_, previous_->c_str(), 1) : unsetenv(name_); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  const char* name_;
  std::optional<std::string> previous_;
};

/// Takes the folders that verify mode writes.
struct FaultFolder {
  TemporaryFolder folder;
  ScopedVariable variable = {"TMPDIR", folder.path()};
};

}  // namespace hagane::testing
