#include "codegen/report/fused_ops.h"

#include <algorithm>

#include "codegen/blueprint.h"

namespace hagane::codegen {
namespace {

class Grouper {
 public:
  Grouper(const passes::Plan& plan, const passes::Launch& launch) : plan_(plan), launch_(launch) {}

  std::vector<FusedOp> run() && {
    for (const ir::Instruction& instruction : launch_.kernel.body) op_of_.push_back(place(instruction));
    if (launch_.kernel.callee) connect_call();
    for (const ir::Store& store : launch_.kernel.stores) add(store);
    return std::move(ops_);
  }

 private:
  int checking_op(const ir::Expr& index) const {
    const std::vector<int> checks = checks_in(index);
    return checks.empty() ? -1 : op_of_[checks.back()];
  }

  bool depends_on(int op, int other) const { return op == other || ancestors_[op].contains(other); }

  /// Each member of a bundle has its own value for the buffer.
  void add_values(int buffer, std::set<int>& values) const {
    for (size_t i = buffer; i < launch_.values.size(); i += launch_.kernel.buffers.size())
      values.insert(launch_.values[i]);
  }

  void connect(int position, int user) {
    const int op = op_of_[position];
    const int buffer = launch_.kernel.body[position].buffer;
    if (op < 0 && buffer >= 0) add_values(buffer, ops_[user].loads);
    if (op < 0 || depends_on(op, user)) return;
    ops_[user].operands.insert(op);
    const std::set<int> gained = ancestors_[op];
    for (int later = 0; later < std::ssize(ops_); ++later) {
      if (!depends_on(later, user)) continue;
      ancestors_[later].insert(op);
      ancestors_[later].insert(gained.begin(), gained.end());
    }
  }

  /// The newest op of that name and line that can take these operands, or a new one.
  int op_for(const std::string& name, const ir::Origin& origin, const std::vector<int>& operands) {
    for (int op = static_cast<int>(ops_.size()) - 1; op >= 0; --op) {
      if (ops_[op].name != name || ops_[op].origin.line != origin.line || ops_[op].origin.file != origin.file) continue;
      const auto closes_a_loop = [&](int it) { return op_of_[it] >= 0 && ancestors_[op_of_[it]].contains(op); };
      if (std::ranges::none_of(operands, closes_a_loop)) return op;
    }
    ops_.push_back({name, origin});
    ancestors_.emplace_back();
    return static_cast<int>(ops_.size()) - 1;
  }

  /// A load at a checked index belongs to the op that checks it, and any other to the ops that use it.
  int place(const ir::Instruction& instruction) {
    if (!does_work(launch_.kernel, instruction)) {
      const int op = checking_op(instruction.index);
      if (op >= 0 && instruction.buffer >= 0) add_values(instruction.buffer, ops_[op].loads);
      return op;
    }
    const int op = op_for(op_name(instruction), instruction.origin, instruction.operands);
    for (const int operand : instruction.operands) connect(operand, op);
    return op;
  }

  /// All of a call's body is the one op.
  void connect_call() {
    for (int position = 0; position < std::ssize(op_of_); ++position) {
      connect(position, 0);
      op_of_[position] = 0;
    }
  }

  void add(const ir::Store& store) {
    int op = checking_op(store.index);
    if (op < 0) op = op_of_[store.value];
    if (op < 0) op = op_for(launch_.kernel.body[store.value].buffer >= 0 ? "copy" : "fill", {}, {});
    connect(store.value, op);
    add_values(store.buffer, ops_[op].stores);
    if (const int base = plan_.values[launch_.values[store.buffer]].base; base >= 0) ops_[op].loads.insert(base);
  }

  const passes::Plan& plan_;
  const passes::Launch& launch_;
  std::vector<FusedOp> ops_;
  std::vector<std::set<int>> ancestors_;  // of each op
  std::vector<int> op_of_;                // each instruction, or -1
};

}  // namespace

std::vector<FusedOp> fused_ops(const passes::Plan& plan, const passes::Launch& launch) {
  return Grouper(plan, launch).run();
}

}  // namespace hagane::codegen
