#pragma once

// One trace of a function, compiled: its guards, its programs, and how to make its results and effects.

#include "frontend/anomaly/checks.h"
#include "frontend/compile/backward.h"
#include "frontend/compile/joint_check.h"
#include "frontend/compile/trace.h"
#include "passes/memory_budget.h"

namespace hagane::detail {

/// A type or a layout that every call shares, unless it holds symbols.
template <class T>
struct Sized {
  std::shared_ptr<const T> value;
  bool is_static = true;
};

/// How the tensors that a call gives back, or leaves as grads, are put together, so that they alias as in eager code.
struct Recipes {
  struct NewStorage {
    Sized<ir::TensorType> type;
    int64_t static_bytes = 0;
    ir::Origin origin;
    Device device;
    bool is_saved = false;   // the derivative reads it
    int reusable_grad = -1;  // an input whose new grad is all that it holds, and whose old grad is not read
    int base = -1;           // of that grad
  };
  struct NewBase {
    Sized<Layout> layout;
    int tangent = -1;  // its place among the results that the backward program takes gradients for
  };
  struct NewTensor {
    int same_as = -1;  // an input; if so, nothing else counts
    int slot = -1;     // whose storage it has, or else
    int output = -1;
    int input = -1;  // whose base it has, or else
    int base = -1;
    Sized<Layout> layout;
    bool is_view = false;
  };
  struct TensorResult {
    int tensor = -1;  // none if it is undefined
  };
  struct ScalarResult {
    std::variant<ir::Literal, int, ir::Expr> source;  // a constant, an argument or a size
  };
  struct NewGrad {
    int input;
    int tensor;
  };
  struct NewHistory {
    int input;
    int tangent;
  };

  std::vector<NewStorage> storages;  // the program's first outputs
  std::vector<NewBase> bases;
  std::vector<NewTensor> tensors;
  std::vector<std::variant<int64_t, double, TensorResult, ir::Expr, ScalarResult>> results;
  std::vector<NewGrad> grads;
  std::vector<NewHistory> histories;
};

struct Entry {
  Guards guards;
  std::string cause;         // why the entries before it did not serve
  std::string break_reason;  // if there is one, it has no program, and its calls run lazily

  // The program's inputs are the slots, then these.
  std::vector<Value> constants;
  std::vector<ScalarSource> scalars;
  int random_draws = 0;
  std::vector<int> program_symbols;  // which of the trace's symbols it has

  Executable forward;
  std::shared_ptr<Backward> backward;
  Recipes recipes;

  std::shared_ptr<const ir::Graph> captured;  // as it was traced, with the derivative
  std::unique_ptr<AnomalyCheck> anomalies;
  std::optional<DynamicSizes> retraced_with;  // in verify mode, what gives a new trace the symbols of this one
  std::optional<JointCheck> joint_check;      // in verify mode, if it has a backward half

  int nodes = 0;
  double seconds = 0;          // from the start of the trace until the forward program was ready
  std::vector<int64_t> hints;  // the symbols in the traced call

  std::atomic<Entry*> next = nullptr;
};

/// A forward graph, or a joint one whose last inputs are tangents and whose last outputs are gradients.
struct CapturedGraph {
  ir::Graph graph;
  Site site;
  int tangents = 0;
  std::vector<int> gradient_inputs;  // among `Guards::inputs`
  std::optional<TracedTape> tape;
  std::vector<std::string> refusals;
  std::optional<passes::MemoryBudget> budget = {};
};

/// Fills in everything but the programs from a finished trace. It needs an OpScope, and `compile_entry` does not.
CapturedGraph build_entry(Trace& trace, const Items& results, Entry& entry, const passes::PassLog& log);
void compile_entry(Entry& entry, CapturedGraph captured, const passes::PassLog& log, const codegen::Tuning& tuning);

/// Runs an entry whose guards have passed. Gives nothing, and has done nothing, if the program cannot serve because
/// memory that it writes is wrapped by another input too.
std::optional<Items> run_entry(const Entry& entry, const Call& call, const Binding& binding);

std::string explain_entry(const Entry& entry, int number);
/// "1 kernel", "2 kernels"
std::string counted(int64_t count, std::string_view noun);

}  // namespace hagane::detail
