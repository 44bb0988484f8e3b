#pragma once

#include <unordered_map>
#include <vector>

#include "ir/hash.h"
#include "ir/kernel.h"

namespace hagane::passes {

/// Builds a Kernel whose body holds no value twice. Each function gives the position of its value.
class KernelBuilder {
 public:
  KernelBuilder(ir::Kernel::Kind kind, std::vector<ir::Axis> axes);

  const ir::Kernel& kernel() const { return kernel_; }
  ir::Kernel finish() && { return std::move(kernel_); }

  /// A load of what this kernel has stored at the same index is that value itself.
  int add(ir::Instruction instruction);
  void store(ir::Store store) { kernel_.stores.push_back(std::move(store)); }

  int constant(const ir::Literal& literal);
  int index(const ir::Expr& index);
  int load(int buffer, DType dtype, const ir::Expr& index);
  int apply(ir::Op op, DType dtype, std::vector<int> operands, const ir::Origin& origin);
  int cast(int value, DType dtype, const ir::Origin& origin);

  /// The variable that stands for `value` once it has been found to be an index below `extent`.
  ir::Expr check(int value, const ir::Expr& extent, bool wrap, const ir::Origin& origin);

 private:
  ir::Kernel kernel_;
  std::unordered_multimap<uint64_t, int> positions_;  // by hash
};

/// Copies values of a kernel, with all that they need, into another whose axes may be cut differently.
class KernelCopier {
 public:
  /// `axes[i]` is what variable i of `from` becomes.
  KernelCopier(const ir::Kernel& from, std::vector<ir::Expr> axes, KernelBuilder& to);

  int value(int position);
  ir::Expr index(const ir::Expr& index);
  void store(const ir::Store& store);

  /// Uses `copy` wherever the value at `position` is needed.
  void replace(int position, int copy) { copies_[position] = copy; }

  /// Whatever can fail, since an error is a result even where the value is unused.
  void checks();
  void everything();

 private:
  const ir::Kernel& from_;
  std::vector<ir::Expr> axes_;
  KernelBuilder& to_;
  std::vector<int> copies_;
  std::unordered_map<ir::Expr, ir::Expr, ir::Hasher> indices_;  // a long body has few different ones
};

}  // namespace hagane::passes
