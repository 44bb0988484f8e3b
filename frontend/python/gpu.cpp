#include "frontend/python/gpu.h"

#include "codegen/driver.h"

namespace hagane::python {

Gpu::Scope::Scope(const Gpu& gpu) : gpu_(gpu), previous_(gpu.enter_(gpu.index_)) {}

Gpu::Scope::~Scope() {
  if (PyLong_AsLong(previous_.ptr()) == gpu_.index_) return;
  if (!nb::steal(PyObject_CallOneArg(gpu_.leave_.ptr(), previous_.ptr())).is_valid()) PyErr_WriteUnraisable(nullptr);
}

Gpu::Gpu(int index, const nb::object& settings, const nb::object& calls)
    : index_(index),
      replays_(nb::cast<bool>(settings.attr("replays"))),
      target_(codegen::cuda_target(index)),
      allocate_(calls.attr("allocate")),
      current_stream_(calls.attr("current_stream")),
      enter_(calls.attr("enter")),
      leave_(calls.attr("leave")),
      byte_(nb::module_::import_("torch").attr("uint8")) {
  target_.tf32 = nb::cast<bool>(settings.attr("tf32"));
  target_.tf32_in_convolutions = nb::cast<bool>(settings.attr("tf32_in_convolutions"));
}

void Gpu::run(const runtime::cuda::Program& program, const runtime::Arguments& arguments) const {
  // PyTorch's allocator aligns to 512 bytes, and keeps the order of the stream, so the arena may go at once.
  const int64_t bytes = program.arena_bytes(arguments);
  const nb::object arena = bytes == 0 ? nb::object() : allocate_(nb::make_tuple(bytes), nb::make_tuple(1), byte_);
  void* const address = bytes == 0 ? nullptr : view_.address(arena);
  auto* const stream = static_cast<runtime::cuda::StreamHandle>(PyLong_AsVoidPtr(current_stream_(index_).ptr()));

  const nb::gil_scoped_release unlocked;
  if (replays_) {
    program.replay(arguments, address, stream);
  } else {
    program.run(arguments, address, stream);
  }
}

}  // namespace hagane::python
