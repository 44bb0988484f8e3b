#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/attributes.h"
#include "ir/op_table.h"

namespace hagane::ir {

enum class Op : uint8_t {
#define HAGANE_ENUMERATOR(op, ...) op,
  HAGANE_OPS(HAGANE_ENUMERATOR)
#undef HAGANE_ENUMERATOR
};

enum class OpKind : uint8_t {
  Source,     // has no operands
  Pointwise,  // an instruction or two for each element
  Math,       // pointwise too, but dear enough that computing it twice should be avoided
  View,       // only changes which element is read
  Movement,
  Reduction,
  Sequence,  // each result element depends on the order of the elements along one axis
  Contraction,
  Call,       // runs what passes cannot see into, or touches its memory
  Composite,  // defined by its expansion into other ops
};

struct OpInfo {
  std::string_view name;
  OpKind kind;
  int operands;                 // -1 if their number varies
  std::string_view attributes;  // names, separated by spaces
};

const OpInfo& info(Op op);
std::span<const Op> all_ops();
std::optional<Op> parse_op(std::string_view name);
inline std::string_view to_string(Op op) { return info(op).name; }
inline bool is_pointwise(Op op) { return info(op).kind == OpKind::Pointwise || info(op).kind == OpKind::Math; }
inline bool is_flash_attention(Op op) { return op == Op::FlashAttention || op == Op::FlashAttentionBackward; }
inline bool is_scatter(Op op) {
  return op == Op::Scatter || op == Op::ScatterMul || op == Op::ScatterMax || op == Op::ScatterMin;
}
/// Whether it is the pointwise op that can fail.
inline bool divides_integers(Op op, DType dtype) { return (op == Op::Div || op == Op::Rem) && is_integer(dtype); }

/// The pointwise op by which a scatter combines what is there with its source. Nothing if it just writes.
std::optional<Op> scatter_combiner(Op op, const Attributes& attributes);

/// The types of an op's results. Throws an Error that names `origin` if the operands or attributes do not suit it.
/// Sizes that must agree have to be the same expression. Bounds are checked only as far as they can be disproved:
/// with symbolic sizes, keeping a view inside its operand is up to whoever builds the graph.
std::vector<TensorType> infer_types(Op op, std::span<const TensorType> operands, const Attributes& attributes,
                                    const Origin& origin);

}  // namespace hagane::ir

HAGANE_FORMAT_AS_STRING(hagane::ir::Op);
