#include "frontend/files/tensor_files.h"

#include <hagane/files.h>

#include <algorithm>
#include <numeric>

#include "frontend/dispatch.h"
#include "frontend/distributed/shards.h"
#include "frontend/files/npy.h"
#include "frontend/files/safetensors.h"

namespace hagane {
namespace {

using namespace detail;

void write_elements(OutputFile& file, const Tensor& tensor) {
  with_bytes(tensor, [&](std::span<const std::byte> bytes) {
    file.write({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  });
}

StoredArray layout_of(const std::string& name, const Tensor& tensor) {
  if (!tensor.defined()) fail("tensor {} is undefined", quote(name));
  const int64_t elements = tensor.numel();
  return {.name = name,
          .dtype = tensor.dtype(),
          .shape = tensor.sizes().vec(),
          .bytes = elements * element_size(tensor.dtype())};
}

}  // namespace

Tensor detail::read_tensor(const InputFile& file, const StoredArray& array) {
  std::vector<int64_t> shape = array.shape;
  if (array.column_major) std::ranges::reverse(shape);
  Tensor tensor = tensor_from_bytes(array.dtype, shape,
                                    [&](std::span<std::byte> bytes) { read_elements(file, array, bytes.data()); });
  if (!array.column_major) return tensor;
  std::vector<int64_t> reversed(shape.size());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return tensor.permute(reversed).detach();
}

StateDict load_safetensors(const std::string& path, Location where) {
  const OpScope scope("load_safetensors", where);
  const InputFile file(path, current_origin());
  StateDict tensors;
  for (const StoredArray& array : read_safetensors_header(file).arrays) {
    tensors.emplace(array.name, read_tensor(file, array));
  }
  return tensors;
}

std::map<std::string, std::string> load_safetensors_metadata(const std::string& path, Location where) {
  const OpScope scope("load_safetensors_metadata", where);
  return read_safetensors_header(InputFile(path, current_origin())).metadata;
}

void save_safetensors(const StateDict& tensors, const std::string& path,
                      const std::map<std::string, std::string>& metadata, Location where) {
  const OpScope scope("save_safetensors", where);
  detail::require_no_shards(tensors);
  detail::write_safetensors(tensors, path, metadata);
}

void detail::write_safetensors(const std::map<std::string, Tensor>& tensors, const std::string& path,
                               const std::map<std::string, std::string>& metadata) {
  SafetensorsHeader header{.metadata = metadata};
  for (const auto& [name, tensor] : tensors) header.arrays.push_back(layout_of(name, tensor));
  OutputFile file(path, current_origin());
  write_safetensors_header(file, header);
  for (const StoredArray& array : header.arrays) write_elements(file, tensors.at(array.name));
  file.commit();
}

Tensor load_npy(const std::string& path, Location where) {
  const OpScope scope("load_npy", where);
  const InputFile file(path, current_origin());
  return read_tensor(file, read_npy_header(file));
}

void save_npy(const Tensor& tensor, const std::string& path, Location where) {
  const OpScope scope("save_npy", where);
  OutputFile file(path, current_origin());
  write_npy_header(file, tensor.dtype(), tensor.sizes().vec());
  write_elements(file, tensor);
  file.commit();
}

}  // namespace hagane
