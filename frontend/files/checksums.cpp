#include "frontend/files/checksums.h"

#include <xxhash.h>

#include <memory>

#include "frontend/dispatch.h"

namespace hagane::detail {
namespace {

std::string key_for(const std::string& name) { return "xxh3." + name; }

class Checksum {
 public:
  Checksum(DType dtype, const std::vector<int64_t>& shape) {
    if (!state_) throw std::bad_alloc();
    XXH3_64bits_reset(state_.get());
    const std::string type = to_string(ir::TensorType{dtype, {shape.begin(), shape.end()}});
    add(type.data(), type.size());
  }

  void add(const void* bytes, size_t count) { XXH3_64bits_update(state_.get(), bytes, count); }
  std::string text() const { return fmt::format("{:016x}", XXH3_64bits_digest(state_.get())); }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(), XXH3_freeState};
};

}  // namespace

std::map<std::string, std::string> with_checksums(const StateDict& tensors,
                                                  std::map<std::string, std::string> metadata) {
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) continue;  // saving refuses it by name
    Checksum checksum(tensor.dtype(), tensor.sizes().vec());
    with_bytes(tensor, [&](std::span<const std::byte> bytes) { checksum.add(bytes.data(), bytes.size()); });
    metadata[key_for(name)] = checksum.text();
  }
  return metadata;
}

void verify_checksum(const InputFile& file, const SafetensorsHeader& header, const StoredArray& array) {
  constexpr int64_t kBytesAtOnce = 1 << 20;
  const auto stored = header.metadata.find(key_for(array.name));
  if (stored == header.metadata.end()) return;
  Checksum checksum(array.dtype, array.shape);
  for (int64_t done = 0; done < array.bytes; done += kBytesAtOnce) {
    const std::string piece = file.read(array.offset + done, std::min(kBytesAtOnce, array.bytes - done));
    checksum.add(piece.data(), piece.size());
  }
  if (checksum.text() != stored->second)
    file.fail("the file is corrupt: the checksum of {} does not match", quote(array.name));
}

}  // namespace hagane::detail
