#pragma once

#include <hagane/tensor.h>

namespace fashion_mnist {

namespace hg = hagane;

inline constexpr int64_t kSide = 28;
inline constexpr int64_t kClasses = 10;

struct Dataset {
  hg::Tensor images;  // uint8 [n, 1, kSide, kSide]
  hg::Tensor labels;  // int64 [n]

  /// Reads PART-images-idx3-ubyte.gz and PART-labels-idx1-ubyte.gz, where the part is "train" or "t10k".
  static Dataset read(const std::string& folder, const std::string& part);
};

}  // namespace fashion_mnist
