#pragma once

#include <atomic>
#include <thread>

#include "frontend/core/layout.h"
#include "frontend/core/node.h"
#include "frontend/core/version.h"

namespace hagane::detail {

/// An error from a kernel, kept by the storages that it affects until someone reads them.
struct Failure {
  std::string message;
  bool reported = false;

  [[noreturn]] void report();
};

/// What views share. It is *settled* when `memory` holds its current value, and *pending* when that value is a node
/// still to be computed: a write never changes a node, it gives the storage a new one.
struct Storage {
  /// The type of every value it has. Its shape is that of the op that made it, which keeps index arithmetic simple.
  std::shared_ptr<const ir::TensorType> type;
  Device device;
  /// No other storage has it, and the only node that may is `value`, or `earlier.front()` while pending.
  std::shared_ptr<Memory> memory;
  /// The address of `memory` if it is settled and has no failure to report. This is all that a compiled call reads.
  std::atomic<std::byte*> data = nullptr;
  /// Null if it is settled and no node has read it.
  Value value;
  /// The user has the address of `memory`, so it has to stay.
  bool is_exposed = false;

  bool is_pending = false;
  std::thread::id recorder;    // whose flush will settle it
  std::vector<Value> earlier;  // its values since it was last settled, to go back to if a write fails
  std::shared_ptr<Failure> failure;

  std::shared_ptr<Version> version;  // null unless the tape has saved what it holds now
  bool is_unspecified = false;       // nothing has been written since `empty` made it
  uint64_t enclosure = 0;            // the one that made it, while that lasts

  bool is_traced = false;
  int slot = -1;        // if it stands for an input of the trace
  ir::Expr origin = 0;  // the element of the real storage at which such an input starts
};

std::shared_ptr<Storage> make_storage(Value value, Device device);
std::shared_ptr<Storage> make_settled_storage(std::shared_ptr<const ir::TensorType> type,
                                              std::shared_ptr<Memory> memory);

/// Throws the failure of the op that should have made the storage, each time, or of one that should have written it,
/// once.
void report_failure(Storage& storage);

/// The storage's current value.
Value value_of(Storage& storage);
void assign(const std::shared_ptr<Storage>& storage, Value value);

/// For the tape, which saves what the storage holds now.
Watch watch_version(Storage& storage);
/// Whoever overwrites a storage without `write_storage` has to say so.
void note_write(Storage& storage);

/// The layout as it addresses `value_of(storage)`.
Layout within(const Storage& storage, Layout layout);
Value read_storage(Storage& storage, const Layout& layout);
void write_storage(const std::shared_ptr<Storage>& storage, const Layout& layout, const Value& patch);

}  // namespace hagane::detail
