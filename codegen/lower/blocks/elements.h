#pragma once

#include <map>

#include "codegen/lower/blocks/staging.h"
#include "ir/kernel.h"
#include "ir/loop_builder.h"
#include "ir/position.h"

namespace hagane::codegen {

/// One program of a block kernel while it is lowered.
struct BlockProgram {
  /// What a finished stage has left: a scalar, or else elements in scratch.
  struct Held {
    ir::loop::Value scalar = {};
    ir::loop::Memory scratch = {};
  };

  ir::loop::Builder& emit;
  const ir::Graph& body;
  const Staging& staging;
  ir::Expr number;  // among all the programs
  std::vector<ir::Expr> ids;
  std::vector<int> buffers;          // of the kernel, for each operand of the callee
  std::map<ir::NodeId, int> checks;  // the status that each checked node fails with
  std::map<ir::NodeId, Held> held = {};
};

/// Emits elements of a block kernel's values within one step of a stage's loop, each once.
class BlockElements {
 public:
  /// `lane` is the variable that counts the lanes, if there are several. `active` may be null.
  BlockElements(BlockProgram& program, int lanes, ir::Expr lane, ir::loop::Value active)
      : program_(program), emit_(program.emit), lanes_(lanes), lane_(std::move(lane)), active_(active) {}

  int lanes() const { return lanes_; }
  ir::loop::Value active() const { return active_; }

  /// A scalar if it is the same in all lanes.
  ir::loop::Value at(ir::Value value, const ir::Position& position);
  /// Likewise, but of the stage that is being lowered.
  ir::loop::Value compute(ir::NodeId id, const ir::Position& position);
  /// Runs a `store` node there.
  void store(ir::NodeId id, const ir::Position& position);
  /// Into scratch that has the whole block.
  void hold(ir::loop::Memory scratch, const ir::Expr& place, ir::loop::Value value);
  /// Asks for what the loads and stores of blocks of that shape will find there.
  void prefetch_for_next_program(const ir::Shape& shape, const ir::Position& position);

 private:
  struct Access {
    ir::loop::Memory memory;
    ir::Expr index;
    ir::loop::Value mask;
  };

  /// The element as an index expression, if it is one.
  std::optional<ir::Expr> as_index(ir::Value value, const ir::Position& position, int depth = 0);
  /// How an index moves from lane to lane, if evenly.
  std::optional<ir::Expr> step_of(const ir::Expr& index) const;
  ir::loop::Value is_positive(const ir::Expr& index);
  ir::loop::Value both(ir::loop::Value a, ir::loop::Value b);
  ir::loop::Memory memory_of(ir::NodeId id) const;
  Access checked_access(ir::NodeId id, const ir::Position& position);
  void fail_if(ir::NodeId id, ir::loop::Value failed, ir::loop::Value value, ir::loop::Value bound);

  BlockProgram& program_;
  ir::loop::Builder& emit_;
  int lanes_;
  ir::Expr lane_;
  ir::loop::Value active_;
  std::map<ir::NodeId, std::vector<std::pair<ir::Position, ir::loop::Value>>> known_;
};

}  // namespace hagane::codegen
