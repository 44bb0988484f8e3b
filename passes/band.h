#pragma once

#include "ir/expr.h"

namespace hagane::passes {

/// Consecutive kernels that run piece by piece: one thread takes a piece through them all, so that what they hand each
/// other stays in its cache and never exists whole. The kernels know the piece from two more symbols, its batch and
/// its block, which are numbered after the graph's own.
///
/// The blocks of a batch that are equal modulo `strands` run one after the other, from the last to the first, and so
/// can add to the same sums.
struct Band {
  int kernels;
  int first_symbol;
  ir::Expr batches;
  ir::Expr blocks;  // in each batch
  ir::Expr strands;
  ir::Expr bytes;  // that one piece needs, a multiple of 64
};

}  // namespace hagane::passes
