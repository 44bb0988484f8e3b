#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <span>
#include <vector>

#include "codegen/driver.h"
#include "frontend/python/gpu.h"
#include "frontend/python/tensor_view.h"

namespace hagane::python {

namespace nb = nanobind;

/// A compiled graph that takes and gives PyTorch tensors.
class Launcher {
 public:
  /// `inputs` and `outputs` hold a (dtype, sizes, strides) for each of the graph's: the tensor that covers its memory.
  /// `tensors` is the module hagane._tensors, which does what takes PyTorch to do. With no `gpu`, it is for the CPU.
  Launcher(const ir::Graph& graph, codegen::Compiled compiled, const nb::list& inputs, const nb::list& outputs,
           const nb::object& tensors, std::optional<Gpu> gpu);

  /// Runs without the GIL, and empties `inputs`. On the CPU, large ones that nothing else holds are freed after their
  /// last use. None stands for zeros, in an input that is not updated. The last `trusted` are known to have their
  /// layouts.
  nb::list run(nb::list inputs, const std::vector<int64_t>& symbols, size_t trusted) const;

  const codegen::Compiled& compiled() const { return compiled_; }

 private:
  /// Sizes or strides, as PyTorch takes and gives them.
  class Extents {
   public:
    explicit Extents(nb::handle sizes);
    nb::object at(std::span<const int64_t> symbols) const;
    size_t rank() const { return sizes_.size(); }
    int64_t at(size_t axis, std::span<const int64_t> symbols) const {
      return fixed_.is_valid() ? sizes_[axis].constant() : evaluate(sizes_[axis], symbols);
    }

   private:
    ir::Shape sizes_;
    nb::object fixed_;  // the tuple, if no symbol has a say in it
  };

  struct Port {
    Port(nb::handle layout, const ir::TensorType& type);

    nb::object dtype;
    TensorView::Element element;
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

  /// Null unless the tensor is just what the port takes.
  void* address_if_fit(nb::handle tensor, const Port& port, std::span<const int64_t> symbols) const;
  std::vector<bool> find_overlaps(std::span<void* const> addresses, std::span<const int64_t> symbols) const;
  Releases plan_releases(std::span<const nb::object> held, std::span<const int64_t> symbols) const;
  void find_last_uses();
  void run_on_cpu(const runtime::Arguments& arguments, std::span<nb::object> held) const;

  codegen::Compiled compiled_;
  std::optional<Gpu> gpu_;
  TensorView::Device device_;
  size_t symbol_count_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<size_t> by_last_use_;  // the inputs that the last step does not need
  bool updates_;
  TensorViewer view_;
  nb::object torch_device_, allocate_, zeros_, conform_, duplicate_, write_back_, is_neg_;
};

}  // namespace hagane::python
