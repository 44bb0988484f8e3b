#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <vector>

#include "codegen/driver.h"

namespace hagane::python {

namespace nb = nanobind;

/// A compiled graph that takes and gives PyTorch tensors. It knows them only through their Python methods.
class Launcher {
 public:
  /// `inputs` and `outputs` hold a (dtype, sizes, strides) for each of the graph's: the tensor that covers its memory.
  /// `tensors` is the module hagane.tensors, which does what takes PyTorch to do.
  Launcher(const ir::Graph& graph, codegen::Compiled compiled, const nb::list& inputs, const nb::list& outputs,
           const nb::object& tensors);

  /// Runs without the GIL, and empties `inputs`. Large ones that nothing else holds are freed after their last use.
  /// None stands for zeros, in an input that is not updated. The last `trusted` are known to have their layouts.
  nb::list run(nb::list inputs, const std::vector<int64_t>& symbols, size_t trusted) const;

  const codegen::Compiled& compiled() const { return compiled_; }

 private:
  /// Sizes or strides, as PyTorch takes and gives them.
  class Extents {
   public:
    explicit Extents(nb::handle sizes);
    nb::object at(std::span<const int64_t> symbols) const;

   private:
    ir::Shape sizes_;
    nb::object fixed_;  // the tuple, if no symbol has a say in it
  };

  struct Port {
    Port(nb::handle layout, const ir::TensorType& type);

    nb::object dtype;
    Extents sizes;
    Extents strides;
    ir::Expr bytes;
    bool updated = false;
    int used_until = 0;  // how many steps must have finished before it is free
  };

  /// Where a run stops to let go of inputs.
  struct Releases {
    std::vector<int> pauses;
    std::vector<std::vector<size_t>> inputs;  // for each pause
  };

  void* address(nb::handle tensor) const;
  bool fits(nb::handle tensor, const Port& port, std::span<const int64_t> symbols) const;
  std::vector<bool> find_overlaps(std::span<void* const> addresses, std::span<const int64_t> symbols) const;
  Releases plan_releases(std::span<const nb::object> held, std::span<const int64_t> symbols) const;

  codegen::Compiled compiled_;
  size_t symbol_count_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<size_t> by_last_use_;  // the inputs that the last step does not need
  bool updates_;
  nb::object allocate_, zeros_, conform_, duplicate_, write_back_;
  nb::str data_ptr_{"data_ptr"}, dtype_{"dtype"}, shape_{"shape"}, stride_{"stride"}, is_neg_{"is_neg"};
};

}  // namespace hagane::python
