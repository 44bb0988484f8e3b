#include "tools/command/onnx_model.h"

#include <hagane/export.h>
#include <hagane/onnx.h>
#include <hagane/ops.h>

#include <algorithm>

#include "frontend/files/npy.h"

namespace hagane::command {
namespace {

/// A size of 1 would broadcast, and so be fixed.
constexpr int64_t kTracedBatch = 2;
constexpr int64_t kTypicalSize = 64;

std::optional<ir::Sizes> given_shape(const ModelOptions& options, const std::string& name) {
  if (const std::optional<std::string> path = input_file(options, name))
    return read_npy_header(detail::InputFile(*path, {.op = ir::intern("input " + name)})).shape;
  return options.shapes.contains(name) ? std::optional(options.shapes.at(name)) : std::nullopt;
}

void check_names(const onnx::Model& model, const ModelOptions& options) {
  const auto check = [&](const auto& by_name) {
    for (const auto& [name, value] : by_name) {
      if (std::ranges::count(model.inputs(), name, &onnx::Input::name) > 0) continue;
      std::string known;
      for (const onnx::Input& input : model.inputs()) known += (known.empty() ? "" : ", ") + input.name;
      ir::fail({}, "the model has no input `{}`; it has {}", name, known.empty() ? "none" : known);
    }
  };
  check(options.input_files);
  check(options.shapes);
}

class Tracer {
 public:
  explicit Tracer(ModelOptions& options) : options_(options), model_(onnx::load(options.path, Location())) {}

  detail::StaticProgram trace() && {
    check_names(model_, options_);
    for (const onnx::Input& input : model_.inputs()) note_fixed_sizes(input);
    for (const onnx::Input& input : model_.inputs()) {
      constants_.push_back(input.decides_sizes ? take_constant(input) : Tensor());
      if (!input.decides_sizes) add_example(input);
    }
    const auto call = [&](const std::vector<Tensor>& arguments) {
      std::vector<Tensor> inputs;
      auto next = arguments.begin();
      for (const Tensor& constant : constants_) inputs.push_back(constant.defined() ? constant : *next++);
      return model_(inputs, Location());
    };
    const ExportOptions names = {input_names_, model_.output_names(), model_.state_dict()};
    detail::StaticProgram program;
    try {
      program = detail::contents_of(export_program(call, examples_, dims_, names, Location()));
    } catch (const Error& error) {
      if (dims_.empty()) throw;
      ir::fail({}, "{}; that was with {} = {}, and --shape sets other sizes", error.what(), dims_[0].name,
               std::max(typical_.at(dims_[0].name), kTracedBatch));
    }
    settle_sizes(program);
    return program;
  }

 private:
  /// A shape that is given for one input fixes the dimensions of the same names in all.
  void note_fixed_sizes(const onnx::Input& input) {
    const std::optional<ir::Sizes> shape = given_shape(options_, input.name);
    if (!shape || !input.shape) return;
    for (size_t axis = 0; axis < std::min(shape->size(), input.shape->size()); ++axis) {
      const onnx::Dimension& declared = (*input.shape)[axis];
      if (!declared.size && !declared.name.empty()) fixed_.emplace(declared.name, (*shape)[axis]);
    }
  }

  Tensor take_constant(const onnx::Input& input) {
    const std::optional<std::string> path = input_file(options_, input.name);
    if (!path)
      ir::fail({}, "the value of the input `{0}` decides a shape, so it needs --input {0}=FILE.npy", input.name);
    options_.input_files.erase(input.name);
    options_.shapes.erase(input.name);
    return load_npy(*path, Location());
  }

  void add_example(const onnx::Input& input) {
    std::optional<ir::Sizes> shape = given_shape(options_, input.name);
    if (!shape && !input.shape)
      ir::fail({}, "the model does not give the rank of the input `{}`: use --shape or --input", input.name);
    if (!shape) {
      shape.emplace();
      for (const onnx::Dimension& declared : *input.shape)
        shape->push_back(declared.size ? *declared.size : choose_size(input, declared.name, std::ssize(*shape)));
    }
    examples_.push_back(empty(*shape, input.dtype, Location()));
    input_names_.push_back(input.name);
  }

  bool is_declared(const std::string& name) const {
    return std::ranges::any_of(model_.inputs(), [&](const onnx::Input& input) {
      return input.shape && std::ranges::count(*input.shape, name, &onnx::Dimension::name) > 0;
    });
  }

  int64_t choose_size(const onnx::Input& input, std::string name, int64_t axis) {
    if (name.empty()) {
      name = fmt::format("{}_{}", input.name, axis);
      while (is_declared(name)) name += '_';
    }
    if (fixed_.contains(name)) return fixed_.at(name);
    dims_.push_back({.argument = static_cast<int>(examples_.size()),
                     .dim = axis,
                     .name = name,
                     .may_be_fixed = !options_.keeps_dynamic});
    const int64_t wanted = options_.sizes.contains(name) ? options_.sizes.at(name) : axis == 0 ? 1 : kTypicalSize;
    return std::max(typical_.emplace(name, wanted).first->second, kTracedBatch);
  }

  /// Each dimension that has stayed dynamic gets its typical value, if the program allows that.
  void settle_sizes(detail::StaticProgram& program) {
    for (const ExportDim& dim : dims_) {
      const ir::Expr& size = program.input_type(dim.argument).shape[dim.dim];
      const auto asked = options_.sizes.extract(dim.name);
      if (asked && size.is_constant() && size != asked.mapped())
        ir::fail({"--size"}, "the model does not leave `{}` dynamic: set it with --shape", dim.name);
      const ir::Atom* const symbol = size.as_atom();
      if (symbol == nullptr || symbol->kind != ir::Atom::Kind::Symbol) continue;
      std::vector<int64_t> hints = program.graph.size_hints();
      hints[symbol->id] = typical_.at(dim.name);
      const auto holds = [&](const ir::Constraint& constraint) { return constraint.holds(hints); };
      if (asked || std::ranges::all_of(program.constraints, holds))
        program.graph.symbols[symbol->id].hint = hints[symbol->id];
    }
  }

  ModelOptions& options_;
  onnx::Model model_;
  std::map<std::string, int64_t> fixed_;
  std::map<std::string, int64_t> typical_;
  std::vector<Tensor> constants_;  // for each of the model's inputs, or undefined
  std::vector<Tensor> examples_;
  std::vector<std::string> input_names_;
  std::vector<ExportDim> dims_;
};

}  // namespace

detail::StaticProgram trace_onnx(ModelOptions& options) { return Tracer(options).trace(); }

void save_as_onnx(detail::StaticProgram program, const std::string& path, int opset) {
  onnx::save(make_exported(std::move(program)), path, opset, Location());
}

}  // namespace hagane::command
