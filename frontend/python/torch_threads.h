#pragma once

namespace hagane::python {

/// From now on works on PyTorch's threads. They are found by name in the PyTorch that is already loaded, so nothing
/// links against it; without one, Hagane keeps its own pool.
void borrow_torch_threads();

/// Takes over what `torch.set_num_threads` last said.
void follow_torch_thread_count();

}  // namespace hagane::python
