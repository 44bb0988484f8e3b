#include <hagane/library.h>
#include <hagane/setting.h>

#include "frontend/core/memory.h"
#include "frontend/dispatch.h"
#include "frontend/extending/opaque.h"
#include "ir/text/scanner.h"

namespace hagane {
namespace detail {
namespace {

using Type = Schema::Type;

struct Definition {
  Schema schema;
  /// With no device, the one for all others. With no function, the device has a kernel.
  std::map<std::optional<Device::Type>, std::optional<Boxed>> implementations = {};
  std::optional<Boxed> shape_rule = {};
  std::optional<Boxed> derivative = {};
  Setting is_outdated{"the definition of an op"};  // which makes the functions that have called it compile again
};

/// It needs an OpScope. A change makes a new Definition, so that calls and the tape can hold on to theirs.
auto& definitions() {
  static auto& all = *new std::map<std::string, std::shared_ptr<Definition>, std::less<>>;
  return all;
}

std::shared_ptr<const Definition> definition_of(std::string_view name) {
  const auto found = definitions().find(name);
  if (found == definitions().end()) fail("no op {} is defined", ir::text::quote(name));
  return found->second;
}

std::string spelled(const std::vector<size_t>& types) {
  std::string text;
  for (const size_t type : types) text.append(text.empty() ? "" : ", ").append(to_string(static_cast<Type>(type)));
  return "(" + text + ")";
}

Boxed::Values bind_arguments(const Schema& schema, const Boxed::Values& given) {
  if (given.size() > schema.parameters.size())
    fail("takes {} arguments, not {}", schema.parameters.size(), given.size());
  Boxed::Values values;
  for (const Schema::Parameter& parameter : schema.parameters) {
    if (values.size() >= given.size() && !parameter.preset) fail("the argument `{}` is missing", parameter.name);
    OpValue& value = values.emplace_back(values.size() < given.size() ? given[values.size()] : *parameter.preset);
    if (parameter.type == Type::Float && std::holds_alternative<int64_t>(value))
      value = static_cast<double>(std::get<int64_t>(value));
    if (const auto type = static_cast<Type>(value.index()); type != parameter.type)
      fail("`{}` has to be {}, not {}", parameter.name, to_string(parameter.type), to_string(type));
    if (parameter.type == Type::Tensor && !parameter.is_optional && !std::get<Tensor>(value).defined())
      fail("`{}` is undefined", parameter.name);
  }
  return values;
}

std::vector<Tensor> tensors_among(const Boxed::Values& values) {
  std::vector<Tensor> tensors;
  for (const OpValue& value : values) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) tensors.push_back(*tensor);
  }
  return tensors;
}

Boxed::Values with_tensors(Boxed::Values values, const std::vector<Tensor>& tensors) {
  auto next = tensors.begin();
  for (OpValue& value : values) {
    if (std::holds_alternative<Tensor>(value)) value = *next++;
  }
  return values;
}

std::vector<Tensor> run(const Definition& op, const Boxed::Values& arguments, Location where) {
  const OpScope scope(ir::intern(op.schema.name), where);
  Device device;
  for (const Tensor& tensor : tensors_among(arguments)) {
    if (tensor.defined() && device.is_cpu()) device = tensor.device();
  }
  auto found = op.implementations.find(device.type);
  if (found == op.implementations.end()) found = op.implementations.find(std::nullopt);
  if (found == op.implementations.end()) fail("has no implementation for {}", device);
  if (!found->second && !op.shape_rule) fail("has a kernel but no shape rule; give it one with register_fake");
  if (!found->second) return record_opaque(op.schema, *op.shape_rule, arguments, device);
  std::vector<Tensor> results = (UserScope(), found->second->call(arguments));
  if (results.size() != op.schema.results)
    fail("gives {} tensors, but its schema has {}", results.size(), op.schema.results);
  return results;
}

}  // namespace

std::vector<Tensor> call_op(std::string_view name, const std::vector<OpArgument>& arguments, Location where) {
  const std::shared_ptr<const Definition> op = (OpScope("call_op", where), definition_of(name));
  op->is_outdated.get();
  const std::string_view lasting_name = ir::intern(name);
  Boxed::Values given;
  for (const OpArgument& argument : arguments) given.push_back(argument.value_);
  const Boxed::Values values = (OpScope(lasting_name, where), bind_arguments(op->schema, given));
  if (!op->derivative) return run(*op, values, where);

  const std::vector<Tensor> tensors = tensors_among(values);
  const auto forward = [&](autograd::AutogradContext* context) {
    context->save_for_backward(tensors);
    return run(*op, values, where);
  };
  const auto derivative = [op, numbers = with_tensors(values, std::vector<Tensor>(tensors.size()))](
                              autograd::AutogradContext* context, const std::vector<Tensor>& gradients) {
    Boxed::Values all = with_tensors(numbers, context->get_saved_variables());
    all.insert(all.begin(), gradients.begin(), gradients.end());
    return op->derivative->call(all);
  };
  return apply_function(lasting_name, tensors, forward, derivative, where);
}

}  // namespace detail

using detail::definitions;
using detail::fail;
using detail::OpScope;
using detail::Type;

Library::Library(std::string name_space, Location where) : name_space_(std::move(name_space)) {
  const OpScope scope("Library", where);
  if (!ir::text::is_plain_name(name_space_) || name_space_.find('.') != std::string::npos)
    fail("{} cannot be a namespace", ir::text::quote(name_space_));
}

Library::~Library() {
  const OpScope scope("Library", Location());
  for (const std::string& name : defined_) {
    definitions().extract(name).mapped()->is_outdated.set(1);
    for (const auto memory : {ir::ExternalMemory::Host, ir::ExternalMemory::Gpu}) ir::bind_external(name, memory, {});
  }
}

Library& Library::define(std::string_view schema, Location where) {
  const OpScope scope("define", where);
  detail::Schema parsed = detail::parse_schema(schema);
  if (parsed.name.find(':') == std::string::npos) parsed.name = name_space_ + "::" + parsed.name;
  if (!parsed.name.starts_with(name_space_ + "::")) fail("{} is not in the namespace {}", parsed.name, name_space_);
  if (definitions().contains(parsed.name)) fail("{} is defined already", parsed.name);
  defined_.push_back(parsed.name);
  definitions()[defined_.back()] = std::make_shared<detail::Definition>(detail::Definition{std::move(parsed)});
  return *this;
}

Library& Library::add(std::string_view name, Role role, std::optional<Device::Type> device, detail::Boxed function,
                      Location where) {
  const OpScope scope("Library", where);
  const std::string full =
      name.find(':') == std::string_view::npos ? fmt::format("{}::{}", name_space_, name) : std::string(name);
  detail::Definition op = *detail::definition_of(full);
  if (std::ranges::count(defined_, full) == 0) fail("{} belongs to another Library", full);

  const auto tensor = static_cast<size_t>(role == Role::Kernel ? Type::KernelBuffer : Type::Tensor);
  std::vector<size_t> wanted(role == Role::Derivative ? op.schema.results : 0, tensor);
  for (const auto& parameter : op.schema.parameters)
    wanted.push_back(parameter.type == Type::Tensor ? tensor : static_cast<size_t>(parameter.type));
  if (role == Role::Kernel) wanted.insert(wanted.end(), op.schema.results, tensor);
  if (function.parameters != wanted)
    fail("the function for {} has to take {}, not {}", full, detail::spelled(wanted),
         detail::spelled(function.parameters));

  const bool is_taken = role == Role::ShapeRule    ? op.shape_rule.has_value()
                        : role == Role::Derivative ? op.derivative.has_value()
                                                   : op.implementations.contains(device);
  if (is_taken) fail("{} has such a function already", full);
  if (role == Role::ShapeRule) op.shape_rule = function;
  if (role == Role::Derivative) op.derivative = function;
  if (role == Role::Composition) op.implementations[device] = function;
  if (role == Role::Kernel) {
    op.implementations[device] = std::nullopt;
    ir::bind_external(full, detail::memory_of(*device), detail::as_external(op.schema, std::move(function)));
  }
  std::exchange(definitions()[full], std::make_shared<detail::Definition>(std::move(op)))->is_outdated.set(1);
  return *this;
}

}  // namespace hagane
