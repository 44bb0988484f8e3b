#include "examples/fashion_mnist/dataset.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>

namespace fashion_mnist {
namespace {

[[noreturn]] void refuse(const std::string& path, std::string_view why) {
  throw std::runtime_error(fmt::format("{}: {}", path, why));
}

std::vector<uint8_t> unpack(const std::string& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) refuse(path, "cannot be opened; on Debian and Ubuntu, install dataset-fashion-mnist");
  std::vector<uint8_t> bytes;
  std::array<uint8_t, 1 << 16> piece{};
  for (int count = 0; (count = gzread(file.get(), piece.data(), piece.size())) > 0;)
    bytes.insert(bytes.end(), piece.begin(), piece.begin() + count);
  int error = Z_OK;
  gzerror(file.get(), &error);
  if (error != Z_OK) refuse(path, "is damaged or cut short");
  return bytes;
}

/// The bytes of an IDX file of one or more items with these sizes. Its header is a code and all the sizes, big-endian.
std::vector<uint8_t> read_items(const std::string& path, const std::vector<int64_t>& sizes) {
  constexpr int64_t kOfBytes = 0x800;
  std::vector<uint8_t> bytes = unpack(path);
  std::vector<int64_t> header(2 + sizes.size());
  const int64_t start = 4 * std::ssize(header);
  for (int64_t i = 0; i < std::min(start, std::ssize(bytes)); ++i) header[i / 4] = header[i / 4] << 8 | bytes[i];
  if (header[0] != kOfBytes + 1 + std::ssize(sizes) || !std::equal(sizes.begin(), sizes.end(), header.begin() + 2))
    refuse(path, "does not start as a file of Fashion-MNIST does");
  int64_t count = header[1];
  for (const int64_t size : sizes) count *= size;
  if (count == 0) refuse(path, "has no items");
  if (start + count != std::ssize(bytes)) refuse(path, fmt::format("does not hold {} items, as it says", header[1]));
  bytes.erase(bytes.begin(), bytes.begin() + start);
  return bytes;
}

}  // namespace

Dataset Dataset::read(const std::string& folder, const std::string& part) {
  const std::vector<uint8_t> pixels =
      read_items(fmt::format("{}/{}-images-idx3-ubyte.gz", folder, part), {kSide, kSide});
  const std::string path = fmt::format("{}/{}-labels-idx1-ubyte.gz", folder, part);
  const std::vector<uint8_t> labels = read_items(path, {});
  if (std::ssize(labels) * kSide * kSide != std::ssize(pixels)) refuse(path, "does not have one label for each image");
  if (std::ranges::max(labels) >= kClasses) refuse(path, fmt::format("has the label {}", std::ranges::max(labels)));
  return {hg::tensor(pixels, {labels.size(), 1, kSide, kSide}),
          hg::tensor(std::vector<int64_t>(labels.begin(), labels.end()))};
}

}  // namespace fashion_mnist
