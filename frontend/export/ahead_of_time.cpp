#include "frontend/export/ahead_of_time.h"

#include <deque>
#include <filesystem>

#include "frontend/export/c_header.h"
#include "frontend/files/file.h"
#include "runtime/allocator.h"
#include "runtime/aot/sources.h"

namespace hagane::detail {
namespace {

constexpr ir::Origin kOrigin = {"--aot"};

/// The bytes of the file. It fills in what the interface says of them.
std::string lay_out_weights(const StaticProgram& program, codegen::aot::Interface& interface) {
  constexpr int64_t kStart = sizeof(AotWeightsHeader);
  int64_t bytes = kStart;
  for (int input = program.arguments(); input < std::ssize(program.graph.inputs()); ++input) {
    interface.weight_offsets.push_back(bytes);
    bytes += runtime::align_up(std::ssize(program.weight(input)));
  }
  std::string file(bytes, '\0');
  for (int i = 0; i < std::ssize(program.weights); ++i) {
    std::ranges::copy(program.weight(program.arguments() + i),
                      reinterpret_cast<std::byte*>(file.data()) + interface.weight_offsets[i]);
  }

  AotWeightsHeader& header = interface.weights = {.version = HAGANE_AOT_VERSION, .bytes = bytes};
  std::copy_n(HAGANE_WEIGHTS_MAGIC, sizeof(header.magic), header.magic);
  for (int64_t start = kStart, piece = 0; start < bytes; start += HAGANE_WEIGHTS_PIECE, ++piece)
    header.checksum +=
        hagane_checksum_piece(&file[start], std::min<int64_t>(bytes - start, HAGANE_WEIGHTS_PIECE), piece);
  std::memcpy(file.data(), &header, sizeof(header));
  return file;
}

}  // namespace

codegen::aot::Object write_ahead_of_time(const StaticProgram& program, const std::string& folder,
                                         const std::string& name, const codegen::cpu::Destination& destination,
                                         const codegen::Tuning& tuning) {
  if (name == "hagane" || name == "hagane_runtime") ir::fail(kOrigin, "the name `{}` is the runtime's own", name);
  codegen::aot::Interface interface = {.symbol = name + "_model", .constraints = program.constraints};
  const std::string weights = lay_out_weights(program, interface);
  codegen::aot::Object object = codegen::aot::compile(program.graph, interface, destination, tuning);
  const std::string header = c_header(program, name, destination.tuned_for);

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) ir::fail(kOrigin, "cannot create {}: {}", folder, error.message());
  std::deque<OutputFile> files;
  std::vector<OutputFile*> written;
  const auto write = [&](const std::string& file, std::string_view bytes) {
    written.emplace_back(&files.emplace_back(std::filesystem::path(folder) / file, kOrigin))->write(bytes);
  };
  write(name + ".weights", weights);
  write(name + ".o", object.bytes);
  write(name + ".h", header);
  write("hagane_runtime.h", runtime::kAotHeader);
  write("hagane_runtime.c", runtime::kAotSource);
  OutputFile::commit_all(written);
  return object;
}

}  // namespace hagane::detail
