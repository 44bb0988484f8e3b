#pragma once

#include "ir/expr.h"

namespace hagane::passes {

/// Consecutive kernels that run piece by piece: one thread takes a piece through them all, so that what they hand each
/// other stays in its cache and never exists whole. The kernels know the piece from two more symbols, its batch and
/// its block, which are numbered after the graph's own.
struct Band {
  int kernels;
  int first_symbol;
  ir::Expr batches;
  ir::Expr blocks;  // in each batch
  ir::Expr bytes;   // that one piece needs, a multiple of 64
};

}  // namespace hagane::passes
