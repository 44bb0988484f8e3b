#pragma once

#include "codegen/lower/gpu/lowering.h"
#include "codegen/lower/gpu/team.h"

namespace hagane::codegen::gpu {

/// Temporaries for a reduction of rows that are cut into pieces: one state for each piece of each row.
class Partials {
 public:
  Partials(Lowering& lowering, ir::Op op, DType dtype, const ir::Expr& rows, const ir::Expr& pieces);

  void store(ir::loop::Builder& emit, const ir::Expr& row, const ir::Expr& piece, const Reducer::State& state,
             ir::loop::Value mask) const;
  /// This member's share of the first `pieces` of a row, for `Team::combine`.
  Team::Share gather(ir::loop::Builder& emit, const Team& team, const ir::Expr& row, const ir::Expr& pieces,
                     ir::loop::Value mask) const;

 private:
  StateArray array(ir::loop::Builder& emit) const;

  ir::Op op_;
  DType dtype_;
  ir::Expr rows_;
  int values_;
  int places_ = -1;
};

}  // namespace hagane::codegen::gpu
