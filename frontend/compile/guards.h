#pragma once

// What a trace assumed about its call, and where a later call finds the trace's inputs and symbols.

#include <hagane/compile.h>

#include "frontend/compile/captures.h"
#include "frontend/core/context.h"
#include "frontend/core/symbols.h"
#include "frontend/core/tensor_impl.h"

namespace hagane::detail {

struct ArgumentGuard {
  size_t kind;                       // the index of its alternative in Argument::value
  std::string name;                  // "argument 1", or "item 2 of argument 1" within a vector or a tuple
  bool is_defined = true;            // of a tensor
  DType dtype = DType::Int64;        // of a Scalar
  std::optional<ir::Literal> value;  // of a plain number, and of a Size or a Scalar that is specialised
};

/// A real tensor that the trace used.
struct InputGuard {
  enum class Source : uint8_t { Argument, Captured, Grad };

  /// As `is_leaf()`, `grad()` and in-place ops can tell.
  struct History {
    bool is_view;
    bool is_leaf;
    uint64_t hooks;  // the stamp of those of a leaf, or whether another has any
    bool operator==(const History&) const = default;
  };

  Source source;
  int index = -1;  // of the argument, or of the input whose grad it is
  /// Alive unless the trace is stale, because a watched handle or `Guards::owned` holds it.
  TensorImpl* captured = nullptr;
  /// What its dtype, sizes and strides have to be. Null if it is captured, since those never change.
  std::shared_ptr<const Layout> layout;
  Device device;
  const Storage* captured_storage = nullptr;  // it changes when a module is moved

  int slot = -1;
  int same_as = -1;          // an earlier input that is the same tensor
  bool shares_base = false;  // with the first input of its slot

  bool requires_grad = false;
  Spread spread = Spread::Nothing;  // if it requires grad
  std::optional<History> history;
  std::optional<bool> has_grad;
};

/// A real storage, which is one input of the program.
struct Slot {
  int first_input;
  bool is_whole = false;  // otherwise the program gets just the dense part that `first_input` covers
  bool is_updated = false;
  bool is_exclusive = false;  // no other slot may be the same storage
  bool is_saved = false;      // the derivative reads what the call leaves in it
};

/// The bytes that a slot held when the trace read them.
struct ContentsGuard {
  int input;      // the slot's first
  bool is_whole;  // whether they start with the storage, or else with the input
  std::vector<std::byte> bytes;

  /// Where they lie in a call in which that input is `tensor`.
  const std::byte* locate(const TensorImpl& tensor) const;
};

struct SymbolSource {
  enum class Kind : uint8_t { Size, Stride, Offset, Extent, Argument };

  Kind kind;
  int index;  // of the input or the argument
  int dim = 0;
};

struct SettingUse {
  std::shared_ptr<std::atomic<int64_t>> cell;
  const char* name;
  int64_t initial;
  bool is_guarded = false;
  std::optional<int64_t> written;
};

struct Guards {
  const std::type_info* signature = nullptr;
  bool grad_enabled = true;
  StaleFlag is_stale;
  std::vector<ArgumentGuard> arguments;
  std::vector<InputGuard> inputs;
  std::vector<Slot> slots;
  std::vector<SymbolSource> symbols;
  std::vector<SizeGuard> sizes;
  std::vector<SettingUse> settings;
  std::vector<ContentsGuard> contents;
  AutocastState autocast = {};

  /// Slots whose storage may change between calls, if any slot is exclusive; and the storages of the others, sorted.
  std::vector<int> varying_slots;
  std::vector<std::pair<const Storage*, int>> fixed_slots;
  std::vector<std::shared_ptr<TensorImpl>> owned;

  std::string input_name(int input) const;
};

struct Call {
  const Body& body;
  std::span<const Argument> arguments;
};

/// The real tensors and the symbols' values in one call.
struct Binding {
  std::vector<TensorImpl*> inputs;
  std::vector<int64_t> symbols;
  std::vector<std::pair<const Storage*, int>> storages;  // room for the check of aliasing
};

InputGuard::History history_of(const TensorImpl& tensor);
/// The value of any argument but a tensor.
ir::Literal literal_of(const Argument& argument);

/// Whether the call passes the guards, in which case `binding` is filled in.
bool check_guards(const Guards& guards, const Call& call, Binding& binding);

struct Miss {
  int guards_passed;
  std::string reason;
};
/// The first guard that the call fails, in words.
Miss why_guards_fail(const Guards& guards, const Call& call);

}  // namespace hagane::detail
