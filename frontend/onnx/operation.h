// What the importer of an op works with. It records the op on tensors, as the user's own code would, so tracing,
// dynamic sizes and derivatives need nothing more. Sizes and attributes come from a file, and all must be checked.
#pragma once

#include <hagane/ops.h>

#include "frontend/onnx/format.h"
#include "frontend/onnx/known_values.h"
#include "frontend/ops/promotion.h"
#include "frontend/ops/rearrange.h"

namespace hagane::onnx {

using namespace detail;
using ir::Axes;
using ir::Expr;
using ir::Op;
using ir::Shape;
using Tensors = std::vector<Tensor>;
namespace attr = ir::attr;

/// The integers that a DequantizeLinear has read. Scale and zero point have their rank, or no dimensions.
struct Quantized {
  Tensor levels;
  Tensor scale;
  Tensor zero_point;
};

class Scope;

/// A node, with the values of its inputs.
class Operation {
 public:
  Operation(const Node& node, Scope& scope);

  int64_t opset() const;

  /// Those that are left out are undefined.
  const Tensors& inputs() const { return inputs_; }
  bool has_input(size_t index) const { return index < inputs_.size() && inputs_[index].defined(); }
  const Tensor& operator[](size_t index) const;
  const Tensor& of_rank(size_t index, int64_t least, int64_t most) const;
  const Tensor& of_rank(size_t index, int64_t rank) const { return of_rank(index, rank, rank); }
  Tensor optional(size_t index) const { return has_input(index) ? inputs_[index] : Tensor(); }
  /// An input of one element, with no dimensions.
  Tensor scalar(size_t index) const;

  size_t output_count() const { return node_.outputs.size(); }
  bool wants(size_t output) const { return output < output_count() && !node_.outputs[output].empty(); }

  /// Null if the node has no such attribute.
  const Attribute* find(std::string_view name) const;
  // Without `absent`, the attribute is required.
  int64_t integer(std::string_view name, std::optional<int64_t> absent = {}) const;
  int64_t positive(std::string_view name, std::optional<int64_t> absent = {}) const;
  bool flag(std::string_view name, bool absent = false) const { return integer(name, absent ? 1 : 0) != 0; }
  double real(std::string_view name, std::optional<double> absent = {}) const;
  DType dtype(std::string_view name, std::optional<DType> absent = {}) const;
  Axes integers(std::string_view name, const Axes& absent = {}) const;
  /// One of `choices`, of which the first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  const Graph& graph(std::string_view name) const;
  /// The attribute "axis" of a tensor of that rank.
  int64_t axis(int64_t absent, int64_t rank) const;
  /// A list that is an attribute in older opsets, and an input in newer ones.
  std::optional<Shape> list(std::string_view name, size_t index) const;

  /// Runs a graph that is an attribute of this node.
  Tensors run(const Graph& graph, const Tensors& inputs) const;
  /// The length of a loop that the importer unrolls, which is guarded, and refused if it is too great.
  int64_t unrolled_steps(const Expr& count, int64_t nodes_in_step = 20) const;

  /// Null unless the input is the result of a DequantizeLinear.
  const Quantized* quantized(size_t index) const;
  void set_quantized(Quantized source) const;

 private:
  const Attribute* find(std::string_view name, Attribute::Kind kind, bool is_required) const;

  const Node& node_;
  Scope& scope_;
  Tensors inputs_;
};

struct Importer {
  Importer(std::string_view op, Tensor (*one)(const Operation&), std::initializer_list<size_t> known_inputs = {});
  Importer(std::string_view op, Tensors (*several)(const Operation&), std::initializer_list<size_t> known_inputs = {});

  std::string_view op;
  Tensor (*one)(const Operation&) = nullptr;
  Tensors (*several)(const Operation&) = nullptr;
  std::vector<size_t> known_inputs;  // those whose values it needs while it records
};
using Importers = std::vector<Importer>;

/// By their ops.
const std::unordered_map<std::string_view, Importer>& importers();
/// Null if the op is not supported.
const Importer* find_importer(std::string_view op);

// One for each file in ops/.
Importers attention_ops();
Importers control_ops();
Importers indexing_ops();
Importers layer_ops();
Importers pointwise_ops();
Importers product_ops();
Importers quantization_ops();
Importers recurrent_ops();
Importers reduction_ops();
Importers sampling_ops();
Importers shape_ops();
Importers window_ops();

// What importers share. Like those of rearrange.h, these give values, never views.

/// `axis` in [0, rank), counting from the end if negative.
int64_t to_axis(int64_t axis, int64_t rank);
/// Distinct axes, in the order given.
Axes to_axis_list(const Shape& axes, int64_t rank);
Expr size_of(const Tensor& x, int64_t axis);
/// The value in the call at hand, which is then guarded.
inline int64_t guarded(const Expr& size) { return to_size(size); }

Tensor filled(const ir::Literal& value, const Shape& shape = {});
inline Tensor number(const Expr& size, DType dtype = DType::Int64) { return scalar_tensor(to_size(size), dtype); }
Tensor concatenated(const Tensors& parts, int64_t axis);
/// Checks the shape, in which one size may be -1.
Tensor with_shape(const Tensor& x, Shape shape);
Tensor with_axis(const Tensor& x, int64_t axis);
Tensor with_axis_at(const Tensor& x, int64_t from, int64_t to);
/// Checks the bounds.
Tensor part_of(const Tensor& x, int64_t axis, const Expr& start, const Expr& size);
/// Element `index` along `axis`, which goes.
Tensor element_of(const Tensor& x, int64_t axis, const Expr& index);
/// A vector that lies along `axis` of a tensor of that rank.
Tensor along_axis(const Tensor& vector, int64_t axis, int64_t rank);
/// Each element `count` times in a row along `axis`.
Tensor repeated(const Tensor& x, int64_t axis, const Expr& count);
/// With copies of a scalar on both sides of `axis`. A negative amount cuts elements off.
Tensor padded(const Tensor& x, int64_t axis, const Expr& before, const Expr& after, const Tensor& fill);
/// The slices along `axis` that `indices` name, as in Gather.
Tensor taken(const Tensor& x, int64_t axis, const Tensor& indices);
/// A reduction over ascending axes, which stay. The dtype stays too.
Tensor reduced(Op op, const Tensor& x, const Axes& axes);
/// `log_softmax`, but as ONNX asks for it: the logarithm of a probability that rounds to 1 keeps its digits.
Tensor log_probabilities(const Tensor& x, int64_t axis);

}  // namespace hagane::onnx
