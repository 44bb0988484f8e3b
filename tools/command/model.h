#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "frontend/export/static_program.h"
#include "tools/command/named_array.h"
#include "tools/command/target.h"

namespace hagane::command {

/// What the command line says about a model.
struct ModelOptions {
  std::string path;
  std::map<std::string, std::string> input_files;  // by the input's name
  std::string input_folder;                        // has a file for each of the others
  std::map<std::string, ir::Sizes> shapes;         // of random inputs
  std::map<std::string, int64_t> sizes;            // by the symbol's name
  uint64_t seed = 0;
  std::string tuning_file;
  Target target;
  bool tf32 = false;
  bool fixes_sizes = false;
  bool keeps_dynamic = false;  // an ONNX model may fix no size that was not given
  bool freezing = true;
  bool trusted = false;
};

/// The file in a folder for an input or a result. Names come from the model, and must not lead out of the folder.
std::string file_name_for(std::string name);
/// The path that the options give for that input.
std::optional<std::string> input_file(const ModelOptions& options, const std::string& name);

/// A program with a value for each of its symbols, at which it is safe to run. Those values are also its hints, unless
/// it carries kernels or schedules, which other hints would not find.
struct Model {
  detail::StaticProgram program;
  std::vector<int64_t> symbols;
  std::map<int, NamedArray> given_inputs;  // by position
  std::string tuning_file;
  Target target;
  bool tf32 = false;
  bool freezing = true;
};

/// Reads the model and the input files. A symbol has the value given for it, or else the one that the inputs' shapes
/// imply, or else its hint.
Model load_model(const ModelOptions& options);

/// All inputs: those given, which are moved out of the model, random ones for the other arguments, and the weights.
std::vector<NamedArray> take_inputs(Model& model, uint64_t seed);

std::vector<NamedArray> allocate_outputs(const Model& model);

/// "n = 8, m = 3"
std::string describe_symbols(const Model& model);

}  // namespace hagane::command
