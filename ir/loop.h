#pragma once

#include <string>
#include <vector>

#include "ir/op.h"

/// Loop IR: a Kernel under a Schedule, as loops over scalar and vector values. Back ends only print it.
namespace hagane::ir::loop {

/// `lanes` is 1 for a scalar, or else a power of two. It may exceed the machine's width, which unrolls.
struct Type {
  DType dtype = DType::Int64;
  int lanes = 1;

  bool operator==(const Type&) const = default;
};

struct Value {
  int id = -1;
  Type type;

  explicit operator bool() const { return id >= 0; }
};

/// A mutable variable, which lives in registers.
struct Local {
  int id = -1;
  Type type;
};

/// One of the kernel's buffers, or a region of the task's scratch memory.
struct Memory {
  int id = -1;
  DType dtype = DType::Bool;
};

/// What one task of a launch does.
struct Function {
  Expr tasks;          // how many there are; with none, the launch is skipped
  Expr scratch_bytes;  // for each task
};

std::string to_string(const Function& function);

/// Reports an internal error if the function is malformed.
void verify(const Function& function);

}  // namespace hagane::ir::loop
