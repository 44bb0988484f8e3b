// Verify mode: each call of a program is held against the interpreter.
//
// Results within a tolerance of the interpreter's pass at once. Correct code can exceed any such tolerance, where sums
// cancel or a choice is close, so then each kernel is judged from the operands that it really had, by bounds that
// cover every order of summation. Only what those rule out is a fault.
#pragma once

#include "codegen/linked_program.h"
#include "codegen/tune/tuning.h"

namespace hagane::codegen {

/// Whether HAGANE_VERIFY is set to something other than 0.
bool verifies_everything();

/// What a call throws, with its inputs as they were before it.
class Mismatch : public Error {
 public:
  using Error::Error;
};

/// `captured` is the graph before any pass.
runtime::Instruments::Wrapper verifier(LinkedProgram program, ir::Graph captured, const Tuning& tuning);

/// The error, as `worst_difference` measures it, that rounding is likely to stay within.
double tolerance_of(const ir::Graph& graph, bool tf32);

}  // namespace hagane::codegen
