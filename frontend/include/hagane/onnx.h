// ONNX models in and out. In a build without ONNX, `load` and `save` throw an Error that says so.
#pragma once

#include <hagane/module.h>

namespace hagane {

class ExportedProgram;

namespace onnx {

/// A size as the model declares it.
struct Dimension {
  std::optional<int64_t> size;  // none if any size will do
  std::string name;             // may be empty
};

struct Input {
  std::string name;
  DType dtype;
  std::optional<std::vector<Dimension>> shape;  // none if any rank will do
  /// Its value decides a shape or an axis. `compile` guards that value, and `export_program` takes it only captured.
  bool decides_sizes = false;
};

/// A function of tensors like any other: it can be called, compiled, exported and differentiated. Its parameters are
/// the floating-point weights, which require no grad until `requires_grad_` is called.
class Model : public nn::Module, public detail::TakesCallSite {
 public:
  /// Those without a value in the file.
  const std::vector<Input>& inputs() const;
  const std::vector<std::string>& output_names() const;

  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs, Location where = Location::current()) const;

 private:
  friend Model load(const std::string& path, Location where);
  struct State;

  explicit Model(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

/// Reads a model of opset 7 or later, with any external data in its folder. One Error lists all that is unsupported.
Model load(const std::string& path, Location where = Location::current());

/// Writes a model of opset 17 or later, whole or not at all. Weights past 2 GiB go to `path` + ".data", which is
/// replaced just before it.
void save(const ExportedProgram& program, const std::string& path, int opset = 17,
          Location where = Location::current());

}  // namespace onnx
}  // namespace hagane
