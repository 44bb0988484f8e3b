#include "frontend/core/storage.h"

#include "frontend/compile/trace.h"
#include "frontend/core/addressing.h"
#include "frontend/core/context.h"
#include "frontend/core/enclosure.h"
#include "frontend/core/flush.h"

namespace hagane::detail {

void Failure::report() {
  reported = true;
  throw Error(message);
}

std::shared_ptr<Storage> make_storage(Value value, Device device) {
  auto storage = std::make_shared<Storage>();
  storage->device = device;
  storage->type = std::make_shared<const ir::TensorType>(value.type());
  if (Trace* trace = context().trace) trace->adopt(storage);
  if (Enclosure* enclosure = context().enclosure) enclosure->adopt(storage);
  assign(storage, std::move(value));
  return storage;
}

std::shared_ptr<Storage> make_settled_storage(std::shared_ptr<const ir::TensorType> type,
                                              std::shared_ptr<Memory> memory) {
  auto storage = std::allocate_shared<Storage>(Recycling<Storage>());
  storage->type = std::move(type);
  storage->device = memory->device();
  storage->data.store(memory->data(), std::memory_order_relaxed);
  storage->is_exposed = memory->exposed();
  storage->memory = std::move(memory);
  return storage;
}

void report_failure(Storage& storage) {
  if (!storage.failure) return;
  if (!storage.memory) storage.failure->report();
  const std::shared_ptr<Failure> failure = std::move(storage.failure);
  if (!storage.is_pending) storage.data.store(storage.memory->data(), std::memory_order_release);
  if (!failure->reported) failure->report();
}

Value value_of(Storage& storage) {
  report_failure(storage);
  if (!storage.value) storage.value = make_leaf(*storage.type, storage.memory);
  return storage.value;
}

void assign(const std::shared_ptr<Storage>& storage, Value value) {
  if (!storage->is_traced && storage->enclosure == 0) {
    if (!storage->memory) storage->failure = nullptr;
    if (storage->memory || storage->value) storage->earlier.push_back(value_of(*storage));
    storage->data.store(nullptr, std::memory_order_relaxed);
    add_pending(storage);
    context().must_flush |= value.node->reads_exposed;
  }
  storage->value = std::move(value);
}

Watch watch_version(Storage& storage) {
  if (!storage.version) storage.version = std::make_shared<Version>();
  return {storage.version, context().op};
}

void note_write(Storage& storage) {
  storage.is_unspecified = false;
  if (const std::shared_ptr<Version> old = std::exchange(storage.version, nullptr)) {
    old->overwritten_by = context().op;
    old->overwritten_at = current_origin();
  }
}

Layout within(const Storage& storage, Layout layout) {
  if (storage.origin == 0) return layout;
  const int from = element_size(storage.type->dtype);
  ir::ensure(element_size(layout.dtype) == from, "a part of a storage is viewed with another element size");
  layout.offset = layout.offset - storage.origin;
  return layout;
}

Value read_storage(Storage& storage, const Layout& layout) {
  return load({reinterpret(value_of(storage), layout.dtype)}, within(storage, layout)).value;
}

void write_storage(const std::shared_ptr<Storage>& storage, const Layout& layout, const Value& patch) {
  require_made_here(storage->enclosure, "a tensor from outside is written");
  note_write(*storage);
  const ir::TensorType type = *storage->type;
  const Layout place = within(*storage, layout);
  if (place.dtype == type.dtype && covers(place, ir::element_count(type.shape))) {
    assign(storage, reshape(permute({patch}, *dense_order(place)), type.shape).value);
  } else {
    const Value old = value_of(*storage);
    const Value written = reinterpret(store({reinterpret(old, place.dtype)}, place, {patch}).value, type.dtype);
    assign(storage, store({old}, contiguous_layout(type.dtype, written.type().shape), {written}).value);
  }
  if (storage->is_exposed) settle(*storage);
}

}  // namespace hagane::detail
