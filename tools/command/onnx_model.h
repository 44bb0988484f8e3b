#pragma once

#include "tools/command/model.h"

namespace hagane::command {

/// Imports the model, and traces it at the shapes that the options give. It takes out of `options` what has become a
/// part of the program: the inputs that decide sizes, and the sizes that the model has fixed.
detail::StaticProgram trace_onnx(ModelOptions& options);

void save_as_onnx(detail::StaticProgram program, const std::string& path, int opset);

}  // namespace hagane::command
