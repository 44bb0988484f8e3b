#include "frontend/python/torch_threads.h"

#include <dlfcn.h>
#include <hagane/threads.h>

#include <algorithm>
#include <cstdint>

#include "runtime/thread_pool.h"

namespace hagane::python {
namespace {

// From PyTorch's stable C interface, torch/csrc/stable/c/shim.h. Both give 0 for success.
using RangeFunction = void (*)(int64_t begin, int64_t end, void* context);
int32_t (*torch_parallel_for)(int64_t begin, int64_t end, int64_t grain, RangeFunction, void* context) = nullptr;
int32_t (*torch_get_num_threads)(uint32_t* count) = nullptr;

void run_on_torch(int count, const runtime::TeamWork& work) {
  const runtime::TeamWork* context = &work;
  const RangeFunction run_range = [](int64_t begin, int64_t end, void* pointer) {
    const runtime::TeamWork& seat = **static_cast<const runtime::TeamWork**>(pointer);
    for (int64_t index = begin; index < end; ++index) seat(static_cast<int>(index));
  };
  torch_parallel_for(0, count, 1, run_range, static_cast<void*>(&context));
}

template <class Function>
void look_up(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
}

}  // namespace

void borrow_torch_threads() {
  void* const library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return;
  look_up(library, "torch_parallel_for", torch_parallel_for);
  look_up(library, "torch_get_num_threads", torch_get_num_threads);
  if (torch_parallel_for != nullptr) runtime::borrow_threads(run_on_torch);
}

void follow_torch_thread_count() {
  uint32_t count = 0;
  if (torch_get_num_threads == nullptr || torch_get_num_threads(&count) != 0) return;
  set_num_threads(std::clamp(static_cast<int>(count), 1, runtime::kMaxThreads));
}

}  // namespace hagane::python
