// What the `hagane` command does. Each prints to standard output, and throws an Error if it cannot go on.
#pragma once

#include <string>

#include "tools/command/model.h"
#include "tools/command/reference.h"

namespace hagane::command {

/// Compiles the model and calls it once. The results are its outputs and the inputs that it updates; given a folder,
/// each is also saved there. Given a reference, it prints how they compare in place of their values.
void run(const ModelOptions& options, const std::string& output_folder, Reference reference);

/// Prints one stage of the compile, or all if `stage` is empty. Given a folder, writes all there instead.
void dump(const ModelOptions& options, const std::string& stage, const std::string& output_folder);

/// Writes the report of the compile. If the target is one of this machine's, it times a few calls for that.
void dump_html(const ModelOptions& options, const std::string& path);

/// Times the compile, and then calls for about `seconds`. With `by_kernel`, it then times each kernel for as long.
void bench(const ModelOptions& options, double seconds, bool by_kernel);

/// Searches for faster schedules for up to `seconds`, or with 0 for the default time, and adds them to the tuning file.
void tune(const ModelOptions& options, double seconds);

/// It has either a file or a folder.
struct ExportRequest {
  std::string output;
  bool kernels = false;
  std::optional<int> opset;

  std::string aot_folder;
  std::string name;
  std::string triple;
  std::string cpu;
};

/// Writes the model as a saved program, as ONNX, or as an object with its header and weights.
void export_model(const ModelOptions& options, const ExportRequest& request);

/// Reports what this machine has of all that Hagane can use, and how to get the rest.
void doctor();

void cache_info();
/// Removes the kernels of the disk cache, but not its tuning file.
void cache_clear();

}  // namespace hagane::command
