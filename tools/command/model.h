#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "tools/command/named_array.h"
#include "tools/command/target.h"

namespace hagane::command {

/// What the command line says about a model.
struct ModelOptions {
  std::string path;
  std::map<std::string, std::string> input_files;  // by the input's name
  std::string input_folder;                        // has a file for each of the others
  std::map<std::string, int64_t> sizes;            // by the symbol's name
  uint64_t seed = 0;
  std::string tuning_file;
  Target target;
  bool tf32 = false;
};

/// A graph with a value for each of its symbols, at which it is safe to run. Those values are also its hints.
struct Model {
  ir::Graph graph;
  std::vector<int64_t> symbols;
  std::map<int, NamedArray> given_inputs;  // by position
  std::string tuning_file;
  Target target;
  bool tf32 = false;
};

/// Reads the graph and the input files. A symbol has the value given for it, or else the one that the files' shapes
/// imply, or else its hint.
Model load_model(const ModelOptions& options);

/// All inputs: those given, which are moved out of the model, and random ones for the rest.
std::vector<NamedArray> take_inputs(Model& model, uint64_t seed);

std::vector<NamedArray> allocate_outputs(const Model& model);

/// "n = 8, m = 3"
std::string describe_symbols(const Model& model);

}  // namespace hagane::command
