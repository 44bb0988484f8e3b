// Tensor ops, with the names, argument order, defaults, broadcasting and type promotion of PyTorch's `torch` and
// `torch.nn.functional`. An undefined tensor, `{}`, stands for None.
#pragma once

#include <hagane/tensor.h>

namespace hagane {

// Creation. Without a dtype, a floating-point value gives float32 and an integer int64. The `_like` forms keep
// the device.

Tensor zeros(const Sizes& sizes, TensorOptions options = {}, Location where = Location::current());
Tensor ones(const Sizes& sizes, TensorOptions options = {}, Location where = Location::current());
Tensor full(const Sizes& sizes, const Scalar& value, TensorOptions options = {}, Location where = Location::current());
Tensor empty_like(const Tensor& input, std::optional<DType> dtype = {}, Location where = Location::current());
Tensor zeros_like(const Tensor& input, std::optional<DType> dtype = {}, Location where = Location::current());
Tensor ones_like(const Tensor& input, std::optional<DType> dtype = {}, Location where = Location::current());
Tensor full_like(const Tensor& input, const Scalar& value, std::optional<DType> dtype = {},
                 Location where = Location::current());
Tensor arange(const Scalar& end, TensorOptions options = {}, Location where = Location::current());
Tensor arange(const Scalar& start, const Scalar& end, TensorOptions options = {}, Location where = Location::current());
Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step, TensorOptions options = {},
              Location where = Location::current());
Tensor linspace(const Scalar& start, const Scalar& end, const Size& steps, TensorOptions options = {},
                Location where = Location::current());
Tensor eye(const Size& n, TensorOptions options = {}, Location where = Location::current());
Tensor eye(const Size& n, const Size& m, TensorOptions options = {}, Location where = Location::current());
Tensor tril(const Tensor& input, const Size& diagonal = 0, Location where = Location::current());
Tensor triu(const Tensor& input, const Size& diagonal = 0, Location where = Location::current());

// Random numbers, from the stream that `manual_seed` restarts.

Tensor rand(const Sizes& sizes, TensorOptions options = {}, Location where = Location::current());
Tensor randn(const Sizes& sizes, TensorOptions options = {}, Location where = Location::current());
Tensor rand_like(const Tensor& input, std::optional<DType> dtype = {}, Location where = Location::current());
Tensor randn_like(const Tensor& input, std::optional<DType> dtype = {}, Location where = Location::current());
Tensor randint(const Size& high, const Sizes& sizes, TensorOptions options = {}, Location where = Location::current());
Tensor randint(const Size& low, const Size& high, const Sizes& sizes, TensorOptions options = {},
               Location where = Location::current());
Tensor bernoulli(const Tensor& probabilities, Location where = Location::current());
Tensor multinomial(const Tensor& weights, int64_t num_samples = 1, bool replacement = false,
                   Location where = Location::current());
Tensor dropout(const Tensor& input, double p = 0.5, bool training = true, Location where = Location::current());

// Pointwise ops. detail/op_lists.h names most of them.

#define HAGANE_DECLARE(name) Tensor name(const Tensor& input, Location where = Location::current());
HAGANE_DETAIL_UNARY_OPS(HAGANE_DECLARE)
HAGANE_DETAIL_PREDICATES(HAGANE_DECLARE)
#undef HAGANE_DECLARE

#define HAGANE_DECLARE(name) \
  Tensor name(const Operand& input, const Operand& other, Location where = Location::current());
HAGANE_DETAIL_BINARY_OPS(HAGANE_DECLARE)
#undef HAGANE_DECLARE

// `alpha` and `value` are numbers, or tensors of no dimensions.
Tensor add(const Operand& input, const Operand& other, const Operand& alpha, Location where = Location::current());
Tensor sub(const Operand& input, const Operand& other, const Operand& alpha, Location where = Location::current());
Tensor addcmul(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, const Operand& value = 1,
               Location where = Location::current());
Tensor addcdiv(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, const Operand& value = 1,
               Location where = Location::current());
/// `rounding_mode` is "trunc" or "floor".
Tensor div(const Operand& input, const Operand& other, std::string_view rounding_mode,
           Location where = Location::current());
Tensor lerp(const Tensor& input, const Tensor& end, const Operand& weight, Location where = Location::current());
Tensor clamp(const Tensor& input, const std::optional<Operand>& min, const std::optional<Operand>& max = {},
             Location where = Location::current());
Tensor where(const Tensor& condition, const Operand& input, const Operand& other, Location where = Location::current());
Tensor masked_fill(const Tensor& input, const Tensor& mask, const Operand& value, Location where = Location::current());
Tensor isclose(const Tensor& input, const Tensor& other, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false,
               Location where = Location::current());

// These two read values: inside `compile` they are graph breaks.
bool allclose(const Tensor& input, const Tensor& other, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false,
              Location where = Location::current());
bool equal(const Tensor& input, const Tensor& other, Location where = Location::current());

// Operators. `/` is true division, and `%` is `remainder`.

#define HAGANE_OPERATOR(symbol, name)                                                                             \
  inline Tensor operator symbol(detail::LocatedTensor a, const Operand& b) { return name(a.tensor, b, a.where); } \
  inline Tensor operator symbol(const Scalar& a, detail::LocatedTensor b) { return name(a, b.tensor, b.where); }
#define HAGANE_ASSIGNING_OPERATOR(symbol, assigning, name) \
  HAGANE_OPERATOR(symbol, name)                            \
  inline Tensor operator assigning(detail::LocatedTensor a, const Operand& b) { return a.tensor.name##_(b, a.where); }
HAGANE_ASSIGNING_OPERATOR(+, +=, add)
HAGANE_ASSIGNING_OPERATOR(-, -=, sub)
HAGANE_ASSIGNING_OPERATOR(*, *=, mul)
HAGANE_ASSIGNING_OPERATOR(/, /=, div)
HAGANE_ASSIGNING_OPERATOR(%, %=, remainder)
HAGANE_ASSIGNING_OPERATOR(&, &=, bitwise_and)
HAGANE_ASSIGNING_OPERATOR(|, |=, bitwise_or)
HAGANE_ASSIGNING_OPERATOR(^, ^=, bitwise_xor)
HAGANE_ASSIGNING_OPERATOR(<<, <<=, bitwise_left_shift)
HAGANE_ASSIGNING_OPERATOR(>>, >>=, bitwise_right_shift)
HAGANE_OPERATOR(==, eq)
HAGANE_OPERATOR(!=, ne)
HAGANE_OPERATOR(<, lt)
HAGANE_OPERATOR(<=, le)
HAGANE_OPERATOR(>, gt)
HAGANE_OPERATOR(>=, ge)
#undef HAGANE_ASSIGNING_OPERATOR
#undef HAGANE_OPERATOR
inline Tensor operator-(detail::LocatedTensor a) { return neg(a.tensor, a.where); }
inline Tensor operator~(detail::LocatedTensor a) { return bitwise_not(a.tensor, a.where); }

// Activations and norms.

/// `approximate` is "none" or "tanh".
Tensor gelu(const Tensor& input, std::string_view approximate = "none", Location where = Location::current());
Tensor silu(const Tensor& input, Location where = Location::current());
Tensor mish(const Tensor& input, Location where = Location::current());
Tensor logsigmoid(const Tensor& input, Location where = Location::current());
Tensor leaky_relu(const Tensor& input, double negative_slope = 0.01, Location where = Location::current());
Tensor elu(const Tensor& input, double alpha = 1, Location where = Location::current());
Tensor softplus(const Tensor& input, double beta = 1, double threshold = 20, Location where = Location::current());
Tensor softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype = {}, Location where = Location::current());
Tensor log_softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype = {},
                   Location where = Location::current());
Tensor layer_norm(const Tensor& input, const Sizes& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5, Location where = Location::current());
Tensor rms_norm(const Tensor& input, const Sizes& normalized_shape, const Tensor& weight = {},
                std::optional<double> eps = {}, Location where = Location::current());

// Reductions.

#define HAGANE_DECLARE(name)                                                                                     \
  Tensor name(const Tensor& input, const Dims& dims = {}, bool keepdim = false, std::optional<DType> dtype = {}, \
              Location where = Location::current());
HAGANE_DETAIL_ACCUMULATIONS(HAGANE_DECLARE)
#undef HAGANE_DECLARE

#define HAGANE_DECLARE(name) \
  Tensor name(const Tensor& input, const Dims& dims = {}, bool keepdim = false, Location where = Location::current());
HAGANE_DETAIL_REDUCTIONS(HAGANE_DECLARE)
#undef HAGANE_DECLARE

Tensor max(const Tensor& input, Location where = Location::current());
Tensor min(const Tensor& input, Location where = Location::current());
/// The values and their indices.
std::tuple<Tensor, Tensor> max(const Tensor& input, int64_t dim, bool keepdim = false,
                               Location where = Location::current());
std::tuple<Tensor, Tensor> min(const Tensor& input, int64_t dim, bool keepdim = false,
                               Location where = Location::current());
Tensor argmax(const Tensor& input, std::optional<int64_t> dim = {}, bool keepdim = false,
              Location where = Location::current());
Tensor argmin(const Tensor& input, std::optional<int64_t> dim = {}, bool keepdim = false,
              Location where = Location::current());
Tensor var(const Tensor& input, const Dims& dims = {}, double correction = 1, bool keepdim = false,
           Location where = Location::current());
Tensor std(const Tensor& input, const Dims& dims = {}, double correction = 1, bool keepdim = false,
           Location where = Location::current());
/// The vector norm of order `p`, which may be infinite.
Tensor norm(const Tensor& input, double p = 2, const Dims& dims = {}, bool keepdim = false,
            Location where = Location::current());

// Scans and sorting. Sorts are always stable. The pairs are the values and their indices.

Tensor cumsum(const Tensor& input, int64_t dim, std::optional<DType> dtype = {}, Location where = Location::current());
Tensor cumprod(const Tensor& input, int64_t dim, std::optional<DType> dtype = {}, Location where = Location::current());
Tensor logcumsumexp(const Tensor& input, int64_t dim, Location where = Location::current());
std::tuple<Tensor, Tensor> cummax(const Tensor& input, int64_t dim, Location where = Location::current());
std::tuple<Tensor, Tensor> cummin(const Tensor& input, int64_t dim, Location where = Location::current());
std::tuple<Tensor, Tensor> sort(const Tensor& input, int64_t dim = -1, bool descending = false,
                                Location where = Location::current());
Tensor argsort(const Tensor& input, int64_t dim = -1, bool descending = false, Location where = Location::current());
std::tuple<Tensor, Tensor> topk(const Tensor& input, const Size& k, int64_t dim = -1, bool largest = true,
                                Location where = Location::current());

// Contractions.

Tensor matmul(const Tensor& input, const Tensor& other, Location where = Location::current());
Tensor mm(const Tensor& input, const Tensor& other, Location where = Location::current());
Tensor bmm(const Tensor& input, const Tensor& other, Location where = Location::current());
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, Location where = Location::current());
/// A bool mask is true where a query may see a key; a float mask is added to the scores.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask = {}, double dropout_p = 0, bool is_causal = false,
                                    const std::optional<Scalar>& scale = {}, Location where = Location::current());

// Indexing by tensors. An index out of range throws when the op runs.

Tensor embedding(const Tensor& input, const Tensor& weight, std::optional<int64_t> padding_idx = {},
                 Location where = Location::current());
Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index, Location where = Location::current());
Tensor gather(const Tensor& input, int64_t dim, const Tensor& index, Location where = Location::current());
Tensor scatter(const Tensor& input, int64_t dim, const Tensor& index, const Operand& src,
               Location where = Location::current());
Tensor scatter_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src,
                   Location where = Location::current());
/// `reduce` is "sum", "prod", "mean", "amax" or "amin".
Tensor scatter_reduce(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src, std::string_view reduce,
                      bool include_self = true, Location where = Location::current());
Tensor index_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha = 1,
                 Location where = Location::current());
Tensor index_copy(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source,
                  Location where = Location::current());
/// Python's `input[i, :, j]` is `index(input, {i, {}, j})`. A bool mask among the indices stands for its `nonzero`.
Tensor index(const Tensor& input, const std::vector<Tensor>& indices, Location where = Location::current());
Tensor index_put(const Tensor& input, const std::vector<Tensor>& indices, const Operand& values,
                 bool accumulate = false, Location where = Location::current());
/// These two read how many elements there are to take: inside `compile` that is a graph break.
Tensor nonzero(const Tensor& input, Location where = Location::current());
Tensor masked_select(const Tensor& input, const Tensor& mask, Location where = Location::current());
/// Leaving `num_classes` out reads the largest value: inside `compile` that is a graph break.
Tensor one_hot(const Tensor& input, const Size& num_classes = -1, Location where = Location::current());

// Joining and rearranging. These copy; the views are members of Tensor.

Tensor cat(const std::vector<Tensor>& tensors, int64_t dim = 0, Location where = Location::current());
Tensor stack(const std::vector<Tensor>& tensors, int64_t dim = 0, Location where = Location::current());
Tensor flip(const Tensor& input, const Dims& dims, Location where = Location::current());
Tensor repeat(const Tensor& input, const Sizes& repeats, Location where = Location::current());
/// `padding` has two amounts for each dimension, from the last one backward. `mode` is "constant", "reflect",
/// "replicate" or "circular".
Tensor pad(const Tensor& input, const Sizes& padding, std::string_view mode = "constant", const Scalar& value = 0,
           Location where = Location::current());

// Losses. `reduction` is "mean", "sum" or "none".

/// `target` holds class numbers, or class probabilities in the shape of `input`.
Tensor cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight = {}, int64_t ignore_index = -100,
                     std::string_view reduction = "mean", double label_smoothing = 0,
                     Location where = Location::current());
Tensor nll_loss(const Tensor& input, const Tensor& target, const Tensor& weight = {}, int64_t ignore_index = -100,
                std::string_view reduction = "mean", Location where = Location::current());
Tensor mse_loss(const Tensor& input, const Tensor& target, std::string_view reduction = "mean",
                Location where = Location::current());
Tensor l1_loss(const Tensor& input, const Tensor& target, std::string_view reduction = "mean",
               Location where = Location::current());
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, const Tensor& weight = {},
                                        std::string_view reduction = "mean", const Tensor& pos_weight = {},
                                        Location where = Location::current());

}  // namespace hagane
