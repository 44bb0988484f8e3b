#include <cxxabi.h>
#include <hagane/function.h>
#include <hagane/ops.h>

#include <cstdlib>

#include "frontend/core/grads.h"
#include "frontend/core/symbols.h"
#include "frontend/dispatch.h"
#include "frontend/saving/keeper.h"

namespace hagane::detail {

using autograd::AutogradContext;
using autograd::variable_list;

/// The user's `backward` on the tape. Its inputs are the arguments, whether they are tensors or not.
class FunctionNode : public TapeNode {
 public:
  FunctionNode(std::vector<Edge> edges, Derivative derivative)
      : TapeNode(std::move(edges), 0), derivative_(std::move(derivative)) {}

  static variable_list apply(const variable_list& arguments, const Forward& forward, Derivative derivative) {
    AutogradContext given;
    std::vector<Edge> edges;
    std::vector<Watch> before;
    for (const Tensor& argument : arguments) {
      edges.push_back(argument.defined() && is_grad_enabled() && argument.requires_grad() ? read(impl_of(argument)).edge
                                                                                          : Edge{});
      given.needs_grad_.push_back(bool(edges.back()));
      before.push_back(edges.back() ? watch_version(*impl_of(argument).storage) : Watch{});
    }
    variable_list outputs = (NoGradGuard(), UserScope(), forward(&given));
    if (outputs.empty() || !std::ranges::all_of(outputs, &Tensor::defined)) fail("forward has to give defined tensors");
    if (std::ranges::count(edges, Edge{}) == std::ssize(edges)) return outputs;
    if (std::ranges::any_of(before, &Watch::is_stale)) fail("forward writes to an argument that requires grad");

    const auto node = make_tape_node<FunctionNode>(std::move(edges), std::move(derivative));
    const variable_list results = node->adopt(outputs, given);
    for (const Tensor& argument : arguments)
      node->arguments_.push_back(argument.defined() ? Kind::of(argument) : Kind{});
    for (const Tensor& saved : given.saved_) node->save(saved, arguments, outputs, results);
    node->saved_data_ = std::move(given.saved_data);
    return results;
  }

  std::vector<Variable> backward(std::vector<Variable> gradients) override {
    AutogradContext given = restored_context();
    variable_list arrived;
    for (int i = 0; i < results; ++i) {
      const ir::TensorType& type = results_[i].type;
      arrived.push_back(
          results_[i].tensor(gradients[i].value ? gradients[i] : Variable{make_constant({type.dtype, 0}, type.shape)}));
    }
    const variable_list found = (UserScope(), derivative_(&given, std::move(arrived)));
    if (found.size() != inputs.size())
      fail("backward gives {} gradients for {} arguments", found.size(), inputs.size());
    std::vector<Variable> passed(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] && found[i].defined())
        passed[i] = as_gradient(unbroadcast(found[i], arguments_[i].type.shape), arguments_[i].type);
    }
    return passed;
  }

  void release() override {
    is_spent_ |= !saved_.empty();
    saved_.clear();
  }
  bool is_spent() const override { return is_spent_; }
  std::string name() const override { return std::string(origin.op) + "Backward"; }

  void visit(const TapeVisitor& visitor) override {
    for (std::vector<Kind>* kinds : {&arguments_, &results_}) {
      for (Kind& kind : *kinds) visitor.type(kind.type);
    }
    for (Saved& saved : saved_) visitor.value(saved.value);
  }

  std::shared_ptr<TapeNode> clone() const override {
    for (const auto& [key, value] : saved_data_) {
      if (Access::traced(value) != nullptr)
        ir::fail(origin,
                 "saved_data[\"{}\"] changes between the calls of a compiled function, so its derivative cannot "
                 "be recorded again; save a tensor instead",
                 key);
    }
    auto copy = std::make_shared<FunctionNode>(*this);
    for (Saved& saved : copy->saved_) saved.watch = {};
    return copy;
  }

 private:
  struct Kind {
    ir::TensorType type;
    Device device;

    static Kind of(const Tensor& tensor) {
      return {{tensor.dtype(), simplified_shape(impl_of(tensor).layout->sizes)}, tensor.device()};
    }
    Tensor tensor(const Variable& variable) const {
      return make_tensor(variable, identity_order(variable.type().rank()), device);
    }
  };

  /// Its history is that of the argument or of the result that it is, if it is one.
  struct Saved {
    Value value = {};
    Device device = {};
    Watch watch = {};
    int argument = -1;
    int result = -1;
  };

  static int position_of(const Tensor& tensor, const variable_list& among) {
    const auto found = std::ranges::find_if(among, [&](const Tensor& other) { return tensor.is_same(other); });
    return found == among.end() ? -1 : static_cast<int>(found - among.begin());
  }

  static Tensor unbroadcast(const Tensor& gradient, const ir::Shape& shape) {
    const ir::Shape given = shape_of(gradient);
    const std::optional<ir::Shape> both = broadcast_shapes(given, shape);
    if (!both || !same_shape(*both, given) || same_shape(given, shape)) return gradient;
    Dims repeated;
    for (int64_t axis = 0, extra = std::ssize(given) - std::ssize(shape); axis < std::ssize(given); ++axis) {
      if (axis < extra || !same_size(given[axis], shape[axis - extra])) repeated.push_back(axis);
    }
    return sum(gradient, repeated).reshape(to_sizes(shape));
  }

  /// The same values, with this node as their history.
  variable_list adopt(const variable_list& outputs, const AutogradContext& given) {
    variable_list adopted;
    for (const Tensor& output : outputs) {
      const bool is_differentiable =
          is_floating_point(output.dtype()) && position_of(output, given.non_differentiable_) < 0;
      const Variable result = {read(impl_of(output)).value,
                               is_differentiable ? Edge{shared_from_this(), results} : Edge{}};
      adopted.push_back(make_tensor(result, memory_order(*impl_of(output).layout), output.device()));
      impl_of(adopted.back()).handler = impl_of(output).handler;
      results_.push_back({result.type(), output.device()});
      ++results;
    }
    return adopted;
  }

  void save(const Tensor& tensor, const variable_list& arguments, const variable_list& outputs,
            const variable_list& adopted) {
    Saved& saved = saved_.emplace_back();
    if (!tensor.defined()) return;
    saved = {kept(read(impl_of(tensor)).value),
             tensor.device(),
             {},
             position_of(tensor, arguments),
             position_of(tensor, outputs)};
    if (saved.result >= 0 && (saved.argument >= 0 || !adopted[saved.result].requires_grad())) saved.result = -1;
    saved.watch = watch_version(*impl_of(saved.result >= 0 ? adopted[saved.result] : tensor).storage);
  }

  AutogradContext restored_context() {
    AutogradContext restored;
    restored.saved_data = saved_data_;
    for (const Edge& edge : inputs) restored.needs_grad_.push_back(bool(edge));
    for (const auto& [value, device, watch, argument, result] : saved_) {
      require_unchanged(*this, watch);
      const Edge edge = argument >= 0 ? inputs[argument] : result >= 0 ? Edge{shared_from_this(), result} : Edge{};
      restored.saved_.push_back(value ? Kind{{}, device}.tensor({value, is_grad_enabled() ? edge : Edge{}}) : Tensor());
    }
    return restored;
  }

  Derivative derivative_;
  std::vector<Kind> arguments_;
  std::vector<Kind> results_;
  std::vector<Saved> saved_;
  std::map<std::string, Scalar> saved_data_;
  bool is_spent_ = false;
};

variable_list apply_function(std::string_view name, const variable_list& inputs, const Forward& forward,
                             Derivative derivative, Location where) {
  const OpScope scope(name, where);
  return FunctionNode::apply(inputs, forward, std::move(derivative));
}

void require_one_result(std::string_view name, size_t count, Location where) {
  if (count == 1) return;
  const OpScope scope(ir::intern(name), where);
  fail("has {} results, but is called in the form that gives one", count);
}

std::string_view name_of_class(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> demangled(abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr),
                                                         std::free);
  std::string_view name = demangled ? demangled.get() : type.name();
  if (name.ends_with('>')) name = name.substr(0, name.find('<'));
  return ir::intern(name.substr(name.find_last_of(':') + 1));
}

}  // namespace hagane::detail
