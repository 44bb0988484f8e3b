#include "frontend/extending/opaque.h"

#include <numeric>

#include "frontend/core/enclosure.h"
#include "frontend/dispatch.h"
#include "frontend/transforms/regions.h"
#include "ir/array.h"

namespace hagane {
namespace detail {
namespace {

using Type = Schema::Type;

// An argument becomes numbers: a tensor says whether it is there, and a list starts with its length.

void add_numbers(std::vector<ir::Literal>& numbers, const OpValue& argument) {
  if (const auto* tensor = std::get_if<Tensor>(&argument)) numbers.emplace_back(DType::Bool, tensor->defined());
  if (const auto* integer = std::get_if<int64_t>(&argument)) numbers.emplace_back(DType::Int64, *integer);
  if (const auto* real = std::get_if<double>(&argument)) numbers.emplace_back(DType::Float64, *real);
  if (const auto* flag = std::get_if<bool>(&argument)) numbers.emplace_back(DType::Bool, *flag);
  if (const auto* list = std::get_if<std::vector<int64_t>>(&argument)) {
    numbers.emplace_back(DType::Int64, list->size());
    for (const int64_t item : *list) numbers.emplace_back(DType::Int64, item);
  }
}

/// The graph may be older than the op's present definition.
Boxed::Values arguments_of(const Schema& schema, const ir::ExternalCall& call) {
  const auto require = [&](bool holds) {
    if (!holds) ir::fail(call.origin, "the call does not suit the schema of {}", schema.name);
  };
  auto number = call.numbers.begin();
  const auto next = [&](DType dtype) {
    require(number != call.numbers.end() && number->dtype() == dtype);
    return *number++;
  };
  const auto buffer = [&](const ir::ExternalBuffer& memory) {
    static std::byte nothing;  // a KernelBuffer that is defined has an address
    return make_kernel_buffer(memory.data != nullptr ? memory.data : &nothing, memory.dtype, memory.sizes, call.stream);
  };
  auto operand = call.operands.begin();
  Boxed::Values values;
  for (const Schema::Parameter& parameter : schema.parameters) {
    if (parameter.type == Type::Int) values.emplace_back(next(DType::Int64).integer());
    if (parameter.type == Type::Float) values.emplace_back(next(DType::Float64).real());
    if (parameter.type == Type::Bool) values.emplace_back(next(DType::Bool).integer() != 0);
    if (parameter.type == Type::IntList) {
      std::vector<int64_t> list;
      for (int64_t left = next(DType::Int64).integer(); left > 0; --left) list.push_back(next(DType::Int64).integer());
      values.emplace_back(std::move(list));
    }
    if (parameter.type != Type::Tensor) continue;
    const bool is_given = next(DType::Bool).integer() != 0;
    require(is_given ? operand != call.operands.end() : parameter.is_optional);
    values.emplace_back(is_given ? buffer(*operand++) : KernelBuffer());
  }
  require(number == call.numbers.end() && operand == call.operands.end() && call.results.size() == schema.results);
  for (const ir::ExternalBuffer& result : call.results) values.emplace_back(buffer(result));
  return values;
}

std::vector<ir::TensorType> result_types(const Schema& schema, const Boxed& rule, const Boxed::Values& arguments) {
  const Enclosure enclosure("a shape rule");
  const ScopedValue<const DispatchModeGuard*> unseen(context().modes, nullptr);
  const std::vector<Tensor> fakes = (NoGradGuard(), UserScope(), rule.call(arguments));
  if (fakes.size() != schema.results || !std::ranges::all_of(fakes, &Tensor::defined))
    fail("the shape rule has to give {} defined tensors", schema.results);
  std::vector<ir::TensorType> types(fakes.size());
  std::ranges::transform(fakes, types.begin(), type_of);
  return types;
}

}  // namespace

std::vector<Tensor> record_opaque(const Schema& schema, const Boxed& shape_rule, const Boxed::Values& arguments,
                                  Device device) {
  const std::vector<ir::TensorType> types = result_types(schema, shape_rule, arguments);
  ir::Callee callee = {
      device.is_cpu() ? ir::Callee::Kind::External : ir::Callee::Kind::ExternalCuda, {empty_region()}, schema.name};
  ir::Graph& signature = callee.regions.front();
  std::vector<Tensor> operands;
  std::vector<Edge> edges;
  for (size_t i = 0; i < arguments.size(); ++i) {
    add_numbers(callee.numbers, arguments[i]);
    const auto* tensor = std::get_if<Tensor>(&arguments[i]);
    if (tensor == nullptr || !tensor->defined()) continue;
    operands.push_back(*tensor);
    edges.push_back(read(impl_of(*tensor)).edge);
    signature.add_input(schema.parameters[i].name, type_of(*tensor));
  }
  if (operands.empty()) fail("an opaque op needs at least one tensor");
  for (const auto& [dtype, shape] : types) {
    const ir::Value result =
        signature.add(ir::Op::Constant, {}, {ir::attr::kShape(shape), ir::attr::kValue({dtype, 0})});
    signature.outputs.push_back({fmt::format("y{}", signature.outputs.size()), result});
  }

  const std::vector<Tensor> results =
      (NoGradGuard(), record_all(ir::Op::Call, operands, call_attributes(std::move(callee), current_origin())));
  context().must_flush = true;  // the kernel, and whatever it has captured, may not last
  const auto taped = without_derivative(std::move(edges), static_cast<int>(results.size()),
                                        "has no derivative; give it one with register_autograd");
  for (int i = 0; taped && i < std::ssize(results); ++i) {
    if (is_floating_point(types[i].dtype)) impl_of(results[i]).base->edge = {taped, i};
  }
  return results;
}

ir::ExternalFunction as_external(Schema schema, Boxed kernel) {
  return [schema = std::move(schema), kernel = std::move(kernel)](const ir::ExternalCall& call) {
    const Boxed::Values arguments = arguments_of(schema, call);
    const ScopedValue in_kernel(context().in_kernel, true);
    try {
      kernel.call(arguments);
    } catch (const std::exception& error) {
      ir::throw_error(call.origin, error.what());
    } catch (...) {
      ir::throw_error(call.origin, "the kernel has thrown something that is not a std::exception");
    }
  };
}

KernelBuffer make_kernel_buffer(void* data, DType dtype, std::vector<int64_t> sizes, void* stream) {
  KernelBuffer buffer;
  buffer.data_ = data;
  buffer.dtype_ = dtype;
  buffer.strides_ = ir::row_major_strides(sizes);
  buffer.sizes_ = std::move(sizes);
  buffer.stream_ = stream;
  return buffer;
}

}  // namespace detail

int64_t KernelBuffer::numel() const { return std::reduce(sizes_.begin(), sizes_.end(), int64_t{1}, std::multiplies()); }

void* KernelBuffer::checked(DType dtype, size_t rank) const {
  if (!defined()) ir::fail({}, "the buffer is undefined");
  if (dtype != dtype_ || rank != sizes_.size())
    ir::fail({}, "{}{} is accessed as {} of {} dimensions", dtype_, ir::to_string(sizes_), dtype, rank);
  return data_;
}

}  // namespace hagane
