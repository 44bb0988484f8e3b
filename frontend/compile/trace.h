#pragma once

// One run of the user's function on stand-ins. Ops record nodes just as in lazy code, but each real tensor that they
// touch, argument or captured, is replaced by a stand-in whose storage starts out as a placeholder. So the real
// tensors stay as they are, and other threads may go on using them.

#include <unordered_map>
#include <unordered_set>

#include "frontend/compile/dynamic_sizes.h"
#include "frontend/compile/guards.h"
#include "frontend/dispatch.h"

namespace hagane::detail {

/// Ends this thread's trace, if there is one, and lets the function go on as lazy code; under `fullgraph` it throws
/// instead. It needs an OpScope.
void break_graph(std::string_view reason);

/// A run-time number that is an input of the program.
struct ScalarSource {
  enum class Kind : uint8_t { Argument, Seed, Stream };

  Kind kind;
  int index = 0;  // of the argument, or of the draw within the call
};

/// The backward pass from the results of a trace, recorded like any other ops.
struct BackwardPass {
  std::vector<Edge> edges;
  std::vector<Value> tangents;
  std::vector<std::string> refusals;  // for each tangent, why it may only be zero, or nothing
  std::vector<int> inputs;
  std::vector<Value> gradients;
};

class Trace {
 public:
  /// What `Guards::inputs` does not need once the trace is over.
  struct Input {
    std::shared_ptr<TensorImpl> real;
    std::shared_ptr<TensorImpl> stand_in;  // null if it is the same as an earlier input
    Edge sink;                             // the stand-in's first edge
    bool is_grad_known = false;            // whether the stand-in's grad has been looked up or replaced
    bool is_grad_replaced = false;
  };

  struct TracedSlot {
    std::shared_ptr<Storage> real;
    std::shared_ptr<Storage> stand_in;
    Value placeholder;
  };

  /// Becomes this thread's trace.
  Trace(const Call& call, bool fullgraph);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  uint32_t id() const { return id_; }

  // Inputs: trace_inputs.cpp.

  Items stand_in_arguments(const CompileOptions& options, DynamicSizes& dynamic_sizes);
  TensorImpl& capture(const Tensor& handle);
  void watch_if_outside(const Tensor& handle);
  /// Lets views of an argument reach all of its storage.
  void use_whole_storage(Storage& storage);
  void before_reading_grad(Base& base);

  // What the function finds out or changes, beyond values: trace.cpp.

  void before_replacing_grad(Base& base);
  void before_tracked_write(const Base& base);
  void guard_history(const Base& base);
  bool is_input(const TensorImpl& tensor) const;
  /// Whether the sink is an input that is not a leaf.
  bool has_earlier_history(const Sink& sink);
  /// Those of the real tensor, if the sink is an input and the backward pass is one that the function runs.
  std::shared_ptr<const Hooks> hooks_of_input(const Sink& sink);
  Value scalar_argument(int argument);
  void guard_scalar(int argument);
  /// The first `bytes` that a slot on the CPU holds in this call, and has to hold in later ones.
  const std::byte* guard_contents(int slot, size_t bytes);
  std::pair<Value, Value> random_stream();
  SettingUse& use_setting(const std::shared_ptr<std::atomic<int64_t>>& cell, const char* name);

  /// Everything made during the trace is listed, so that a graph break can make it real.
  void adopt(const std::shared_ptr<Node>& node) { nodes_.push_back(node); }
  void adopt(const std::shared_ptr<TapeNode>& node) { tape_.push_back(node); }
  void adopt(const std::shared_ptr<Base>& base) { bases_.push_back(base); }
  void adopt(const std::shared_ptr<Storage>& storage);
  void adopt(const std::shared_ptr<TensorImpl>& tensor);

  // Endings: graph_break.cpp.

  /// Turns all that has been recorded into pending lazy work on the real tensors.
  void make_real();
  /// Breaks the graph if the function has done something that a program cannot replay.
  void break_unless_replayable(const Items& results);
  /// Records `backward`, in speculation.cpp. It breaks the graph if hooks or the user's derivatives are not pure.
  void speculate_backward(const Items& results);
  /// The guards on the arguments alone, which tell which calls would break again.
  Guards guards_of_break() const;

  bool is_running() const { return context().trace == this; }
  bool is_history_changed(int input) const { return inputs[input].stand_in->base->edge != inputs[input].sink; }

  bool fullgraph;
  std::string break_reason;
  Guards guards;
  SymbolTable symbols;
  std::vector<int64_t> typical_sizes;  // of the symbols, for the compiler's heuristics
  std::vector<Input> inputs;
  std::vector<TracedSlot> slots;
  std::vector<std::pair<ScalarSource, Value>> scalars;
  int random_draws = 0;
  /// Where the program is to run: on a GPU if any of its tensors is there.
  Device device;
  bool uses_two_gpus = false;
  std::unordered_set<const TensorImpl*> watched;

  BackwardPass backward;
  bool is_speculating = false;
  std::vector<std::pair<std::shared_ptr<const TapeNode>, std::string>> refusals;  // met while speculating

 private:
  /// A real tensor to make an input of, with the sizes that the trace is to see.
  struct NewInput {
    InputGuard guard;
    TensorImpl& real;
    ir::Shape sizes;
    std::vector<bool> changing_strides;
  };

  ir::Expr add_symbol(const SymbolSource& source, int64_t value, int64_t largest = 0);
  Item stand_in_argument(int index, const Dynamism& dynamism);
  TensorImpl* find_same_input(InputGuard guard, TensorImpl& real);
  TensorImpl& add_input(NewInput input);
  Layout add_layout(const NewInput& input);
  void add_slot(const TensorImpl& real, const Layout& layout, bool is_captured);
  void simplify_recorded_sizes();
  void connect_placeholders();
  void connect_histories();
  void connect_tensor(TensorImpl& tensor) const;
  const TensorImpl* find_escaped(const Items& results) const;

  uint32_t id_;
  Call call_;
  SymbolTable* outer_symbols_;
  std::unordered_map<const void*, int> input_by_identity_;
  std::unordered_set<const TensorImpl*> captured_;
  std::unordered_map<const Storage*, int> slot_by_storage_;
  size_t argument_inputs_ = 0;
  size_t argument_symbols_ = 0;

  std::vector<std::weak_ptr<Node>> nodes_;
  std::vector<std::weak_ptr<TapeNode>> tape_;
  std::vector<std::weak_ptr<Storage>> storages_;
  std::vector<std::weak_ptr<Base>> bases_;
  std::vector<std::weak_ptr<TensorImpl>> tensors_;
};

/// Those of the objects that still exist.
template <class T>
std::vector<std::shared_ptr<T>> alive(const std::vector<std::weak_ptr<T>>& objects) {
  std::vector<std::shared_ptr<T>> result;
  for (const std::weak_ptr<T>& object : objects) {
    if (auto locked = object.lock()) result.push_back(std::move(locked));
  }
  return result;
}

}  // namespace hagane::detail
