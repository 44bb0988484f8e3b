#pragma once

#include <optional>
#include <vector>

#include "passes/fusion/matrix_chain.h"

namespace hagane::passes {

/// How a kernel goes through a buffer of images: one axis takes it down the rows, and all others stay near that row.
struct RowWalk {
  int kernel;
  int buffer;
  int64_t image;        // elements from one image to the next
  int batch_axis = -1;  // without one, `axis` goes on through all the images
  int axis = 0;
  int64_t pitch = 0;  // elements in one step of `axis`
  int64_t rows = 0;   // its steps in one image
  int64_t low = 0;    // the first and the last element that its first step reaches
  int64_t high = 0;
  bool dense = false;  // whether a step reaches all between those
};

/// A kernel that writes images, and the only one that reads them, through windows that overlap: a depthwise convolution
/// or a pool. A matmul may follow, as the only reader of its results. The chain can be cut into blocks of rows, if the
/// producer computes twice those that two blocks share.
struct ImageChain {
  struct Follower {
    RowWalk written;  // by the windows' kernel
    RowWalk read;
  };

  RowWalk producer;
  RowWalk windows;
  std::optional<Follower> follower = {};
  ir::Expr batches = 1;
  std::vector<int> fills = {};  // the kernels that write `padding` around the producer's images
  ir::Literal padding = {};
};

/// The chain in which kernel `windows` reads the windows. `writers` has the kernel that writes each buffer, or -1.
std::optional<ImageChain> find_image_chain(const KernelGraph& graph, const BufferUses& uses,
                                           const std::vector<int>& writers, int windows);

}  // namespace hagane::passes
