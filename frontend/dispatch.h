#pragma once

// What the author of an op works with. An op opens an OpScope, checks its operands, and records nodes:
//
//   Tensor length(const Tensor& a, const Tensor& b, Location where) {
//     const OpScope scope("length", where);
//     if (a.dtype() != b.dtype()) fail("{} and {} differ in dtype", describe(a), describe(b));
//     return record(Op::Sqrt, {a * a + b * b});
//   }
//
// The same code serves lazy evaluation and tracing, and autograd needs nothing more.

#include <hagane/tensor.h>

#include <cstddef>
#include <span>

#include "frontend/core/context.h"
#include "ir/op.h"

namespace hagane::detail {

/// Makes everything recorded while it lives one op of the user's. Scopes nest, and the outermost gives the name and
/// the line to every node and error. The user's own code needs a UserScope under one. `name` must be a literal.
///
/// New tensors go to the device of those that the innermost scope has looked at, where a GPU counts before the CPU. So
/// an op needs no word about devices. A scope that has looked at none takes that of the scope around it.
class OpScope {
 public:
  OpScope(std::string_view name, Location where);
  ~OpScope();
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;

 private:
  OpSite outer_site_;
};

/// For an op without operands: the device of its results, if the user has named one.
void place_results_on(std::optional<Device> device);

/// The name and line of the outermost OpScope.
const ir::Origin& current_origin();

/// Reports a mistake of the user's, as "op: message (file:line)".
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  ir::throw_error(current_origin(), fmt::format(format, std::forward<Args>(args)...));
}

/// "f32[32, 512]" and "[32, 512]", with the sizes of the call at hand.
std::string describe(const Tensor& tensor);
std::string describe(const ir::Shape& shape);

// Recording. These need an OpScope.

/// Records a primitive or a composite, and gives its results as new tensors. Nothing is broadcast or promoted. Sizes
/// that `same_size` has found equal count as the same. Results are contiguous, but for pointwise primitives, whose
/// strides follow their operands'.
std::vector<Tensor> record_all(ir::Op op, const std::vector<Tensor>& operands, const ir::Attributes& attributes = {});
Tensor record(ir::Op op, const std::vector<Tensor>& operands, const ir::Attributes& attributes = {});

/// `record` for any elementwise op, composites too: operands are broadcast together, and strides follow theirs.
Tensor record_pointwise(ir::Op op, const std::vector<Tensor>& operands, const ir::Attributes& attributes = {});

/// Writes `value`, which has the dtype and the sizes of `destination`, into it. `x.add_(y)` is `write(x, x + y)`.
void write(const Tensor& destination, const Tensor& value);

/// `tensor` converted to `dtype`: itself if it has that dtype.
Tensor cast(const Tensor& tensor, DType dtype);

/// A tensor with `value`, converted as `cast` would, in every element. It adds no guard.
Tensor scalar_tensor(const Scalar& value, DType dtype, const ir::Shape& shape = {});

/// The value of a scalar, unless it can change between the calls of a compiled function. It adds no guard.
std::optional<ir::Literal> known_value(const Scalar& value);

/// The i64[] operands of `philox` for one draw. Each call gives a new stream.
struct RandomStream {
  Tensor seed;
  Tensor stream;
};
RandomStream next_random_stream();

// Sizes. While tracing they may be symbolic: compare them only with these functions, which answer for the call at
// hand and add a guard unless the answer is the same for all calls.

ir::TensorType type_of(const Tensor& tensor);
ir::Shape shape_of(const Tensor& tensor);
ir::Expr to_expr(const Size& size);
/// An integer scalar. It stays symbolic if it was made from a Size, and is guarded otherwise.
ir::Expr to_integer_expr(const Scalar& value);
Size to_size(const ir::Expr& size);
Sizes to_sizes(const ir::Shape& shape);
/// Refuses negative sizes, too many dimensions and too many elements.
ir::Shape to_shape(const Sizes& sizes);

bool same_size(const ir::Expr& a, const ir::Expr& b);
bool same_shape(const ir::Shape& a, const ir::Shape& b);
bool size_le(const ir::Expr& a, const ir::Expr& b);
inline bool size_lt(const ir::Expr& a, const ir::Expr& b) { return size_le(a + 1, b); }
/// The value in the call at hand, with no guard: for messages and for choices that cannot change a result.
int64_t size_hint(const ir::Expr& size);

/// `dim` in [0, rank), counting from the end if negative. A tensor of no dimensions takes 0 and -1.
int64_t wrap_dim(int64_t dim, int64_t rank);

/// The shape that both broadcast to, or nothing if there is none.
std::optional<ir::Shape> broadcast_shapes(const ir::Shape& a, const ir::Shape& b);
/// A view of `tensor` with that shape.
Tensor broadcast_to(const Tensor& tensor, const ir::Shape& shape);

// Bytes, for file formats. Unlike `from_blob` and `data_ptr`, these leave the storage free to be lazy.

/// A contiguous tensor whose bytes `fill` writes.
Tensor tensor_from_bytes(DType dtype, const Sizes& sizes, const std::function<void(std::span<std::byte>)>& fill);
/// Calls `use` with the elements in row-major order. It is a graph break.
void with_bytes(const Tensor& tensor, const std::function<void(std::span<const std::byte>)>& use);

}  // namespace hagane::detail
