#pragma once

// Every op of the Graph: X(enumerator, name, kind, operands, type rule, attributes). An operand count of -1 leaves
// the count to the type rule. Attributes are listed in alphabetical order, and a node has exactly those.
//
// Nothing broadcasts or promotes implicitly: the operands of a pointwise op have one shape and one dtype.
// Arithmetic on a 16-bit float computes in float32 and rounds; integer arithmetic wraps.

// clang-format off
#define HAGANE_PRIMITIVES(X)                                                                                          \
  X(Input,       "input",       Source,    0, given,          "dtype shape")                                          \
  /* `value` in every element. */                                                                                     \
  X(Constant,    "constant",    Source,    0, constant,       "shape value")                                          \
  /* i64: each element's position along `axis`. */                                                                    \
  X(Iota,        "iota",        Source,    0, iota,           "axis shape")                                           \
  /* i64[]: the value of a size. */                                                                                   \
  X(Size,        "size",        Source,    0, size,           "size")                                                 \
                                                                                                                      \
  X(Neg,         "neg",         Pointwise, 1, numbers,        "")                                                     \
  X(Abs,         "abs",         Pointwise, 1, numbers,        "")                                                     \
  X(Not,         "not",         Pointwise, 1, bits,           "")                                                     \
  X(Floor,       "floor",       Pointwise, 1, floats,         "")                                                     \
  X(Ceil,        "ceil",        Pointwise, 1, floats,         "")                                                     \
  X(Trunc,       "trunc",       Pointwise, 1, floats,         "")                                                     \
  /* Halves go to the even neighbour. */                                                                              \
  X(Round,       "round",       Pointwise, 1, floats,         "")                                                     \
  X(Sqrt,        "sqrt",        Pointwise, 1, floats,         "")                                                     \
  X(Exp,         "exp",         Math,      1, floats,         "")                                                     \
  X(Expm1,       "expm1",       Math,      1, floats,         "")                                                     \
  X(Log,         "log",         Math,      1, floats,         "")                                                     \
  X(Log1p,       "log1p",       Math,      1, floats,         "")                                                     \
  X(Log2,        "log2",        Math,      1, floats,         "")                                                     \
  X(Log10,       "log10",       Math,      1, floats,         "")                                                     \
  X(Tanh,        "tanh",        Math,      1, floats,         "")                                                     \
  X(Erf,         "erf",         Math,      1, floats,         "")                                                     \
  X(Erfc,        "erfc",        Math,      1, floats,         "")                                                     \
  X(Lgamma,      "lgamma",      Math,      1, floats,         "")                                                     \
  X(Sigmoid,     "sigmoid",     Math,      1, floats,         "")                                                     \
  X(Sin,         "sin",         Math,      1, floats,         "")                                                     \
  X(Cos,         "cos",         Math,      1, floats,         "")                                                     \
  /* As Literal::cast. */                                                                                             \
  X(Cast,        "cast",        Pointwise, 1, cast,           "dtype")                                                \
  /* The same bits as another dtype of the same size; neither is bool. */                                             \
  X(Bitcast,     "bitcast",     Pointwise, 1, bitcast,        "dtype")                                                \
  X(Add,         "add",         Pointwise, 2, numbers,        "")                                                     \
  X(Sub,         "sub",         Pointwise, 2, numbers,        "")                                                     \
  X(Mul,         "mul",         Pointwise, 2, numbers,        "")                                                     \
  /* On integers, div truncates and rem has the dividend's sign, as in C; a zero divisor is an error. */              \
  X(Div,         "div",         Pointwise, 2, numbers,        "")                                                     \
  X(Rem,         "rem",         Math,      2, numbers,        "")                                                     \
  /* An integer to a negative power is 0, unless it is 1 or -1. */                                                    \
  X(Pow,         "pow",         Math,      2, numbers,        "")                                                     \
  X(Atan2,       "atan2",       Math,      2, floats,         "")                                                     \
  X(Hypot,       "hypot",       Math,      2, floats,         "")                                                     \
  /* Of the magnitudes. It wraps where that is the magnitude of the lowest integer. */                                \
  X(Gcd,         "gcd",         Math,      2, integers,       "")                                                     \
  X(Copysign,    "copysign",    Pointwise, 2, floats,         "")                                                     \
  /* NaN if either operand is; the second operand if they compare equal. */                                           \
  X(Maximum,     "maximum",     Pointwise, 2, same,           "")                                                     \
  X(Minimum,     "minimum",     Pointwise, 2, same,           "")                                                     \
  X(And,         "and",         Pointwise, 2, bits,           "")                                                     \
  X(Or,          "or",          Pointwise, 2, bits,           "")                                                     \
  X(Xor,         "xor",         Pointwise, 2, bits,           "")                                                     \
  /* A count that is negative or past the width shifts everything out. shr keeps the sign. */                         \
  X(Shl,         "shl",         Pointwise, 2, integers,       "")                                                     \
  X(Shr,         "shr",         Pointwise, 2, integers,       "")                                                     \
  X(Eq,          "eq",          Pointwise, 2, comparison,     "")                                                     \
  X(Ne,          "ne",          Pointwise, 2, comparison,     "")                                                     \
  X(Lt,          "lt",          Pointwise, 2, comparison,     "")                                                     \
  X(Le,          "le",          Pointwise, 2, comparison,     "")                                                     \
  X(Select,      "select",      Pointwise, 3, select,         "")                                                     \
  /* (seed, stream, position), all i64: words 0 (low) and 1 (high) of Philox4x32-10, keyed with the seed, on the */   \
  /* counter (position low, position high, stream low, stream high). */                                               \
  X(Philox,      "philox",      Math,      3, philox,         "")                                                     \
                                                                                                                      \
  /* Its operand, with no derivative. */                                                                              \
  X(Detach,      "detach",      View,      1, same,           "")                                                     \
  /* Its operand, as a value of its own: what is computed again from it is not merged with the first time. */         \
  X(Barrier,     "barrier",     View,      1, same,           "")                                                     \
  X(Reshape,     "reshape",     View,      1, reshape,        "shape")                                                \
  /* Axis i of the result is axis `axes[i]` of the operand. */                                                        \
  X(Permute,     "permute",     View,      1, permute,        "axes")                                                 \
  /* Repeats axes of size 1. The rank stays. */                                                                       \
  X(Broadcast,   "broadcast",   View,      1, broadcast,      "shape")                                                \
  /* `size` elements along `axis`, at start + i * step. The step may be negative. */                                  \
  X(Slice,       "slice",       View,      1, slice,          "axis size start step")                                 \
  /* Element i of the result is element offset + i . strides of the operand in row-major order. */                    \
  X(Strided,     "strided",     View,      1, strided,        "offset shape strides")                                 \
  /* (base, patch): the base, with the patch where `strided` would read it. No two places coincide. */                \
  X(Overwrite,   "overwrite",   Movement,  2, overwrite,      "offset strides")                                       \
  X(Concat,      "concat",      Movement, -1, concat,         "axis")                                                 \
  /* (x, index...), all of one rank, the i32 or i64 indices of one shape, which is the result's. Element p is x */    \
  /* at p with p[axes[k]] replaced by index k at p. Along other axes the sizes of x and the indices agree. */         \
  /* With `wrap` a negative index counts from the end. An index out of range is an error. */                          \
  X(Gather,      "gather",      Movement, -1, gather,         "axes wrap")                                            \
  /* (base, source, index...): the base, with each source element, in row-major order, written or added where */      \
  /* `gather` would read it. Each addition rounds to the dtype. */                                                    \
  X(Scatter,     "scatter",     Movement, -1, scatter,        "accumulate axes wrap")                                 \
  /* Likewise, but combined with what is there by mul, maximum or minimum. */                                         \
  X(ScatterMul,  "scatter_mul", Movement, -1, scatter,        "axes wrap")                                            \
  X(ScatterMax,  "scatter_max", Movement, -1, scatter,        "axes wrap")                                            \
  X(ScatterMin,  "scatter_min", Movement, -1, scatter,        "axes wrap")                                            \
                                                                                                                      \
  /* (a, b): h[i] = a[i] * h[i - 1] + b[i] along `axis`, from h[-1] = 0. h is carried in `scan_dtype`. */             \
  X(Scan,        "scan",        Sequence,  2, scan,           "axis")                                                 \
  /* i64: the position along `axis` of the last NaN so far, or else of the last maximum. */                           \
  X(CumArgmax,   "cumargmax",   Sequence,  1, positions,      "axis")                                                 \
  /* i64: the positions along `axis` of the `size` least integers, ascending. Equal ones keep their order. */         \
  X(Sort,        "sort",        Sequence,  1, sort,           "axis size")                                            \
                                                                                                                      \
  /* The ascending `axes` stay, with size 1. Over no elements the result is the identity: 0, 1, lowest, highest. */   \
  /* 16-bit floats accumulate in float32 and round once, here and in matmul. */                                       \
  X(Sum,         "sum",         Reduction, 1, accumulation,   "axes")                                                 \
  X(Prod,        "prod",        Reduction, 1, accumulation,   "axes")                                                 \
  X(Amax,        "amax",        Reduction, 1, reduction,      "axes")                                                 \
  X(Amin,        "amin",        Reduction, 1, reduction,      "axes")                                                 \
  /* i64: the position of the first NaN or else the first extreme, row-major within `axes`; 0 if there is none. */    \
  X(Argmax,      "argmax",      Reduction, 1, position,       "axes")                                                 \
  X(Argmin,      "argmin",      Reduction, 1, position,       "axes")                                                 \
  /* [batch..., m, k] by [batch..., k, n], with the same batch sizes. */                                              \
  X(Matmul,      "matmul",      Contraction, 2, matmul,       "")                                                     \
                                                                                                                      \
  /* Result number `result` of a `call`. Those that differ in nothing else run the callee once. */                    \
  X(Invoke,      "invoke",      Call,     -1, invoke,         "callee result sizes")                                  \
  /* Only in a block kernel. (memory, i64 index, mask, other): memory[index] where the mask is set, else other. */    \
  X(Load,        "load",        Call,      4, load,           "")                                                     \
  /* (memory, i64 index, mask, value): the memory, with the value at each index whose mask is set. */                 \
  X(Store,       "store",       Call,      4, store,          "")

// In place of a type rule a composite names its expansion (ir/composites/), from which its types follow. On 16-bit
// floats it computes in float32 and rounds once; results marked * stay in float32.
#define HAGANE_COMPOSITES(X)                                                                                          \
  X(Relu,         "relu",          Composite,  1, relu,          "")                                                  \
  /* `alpha` is the slope below zero. */                                                                              \
  X(LeakyRelu,    "leaky_relu",    Composite,  1, leaky_relu,    "alpha")                                             \
  /* With `approximate`, the tanh form. */                                                                            \
  X(Gelu,         "gelu",          Composite,  1, gelu,          "approximate")                                       \
  X(Silu,         "silu",          Composite,  1, silu,          "")                                                  \
  X(Elu,          "elu",           Composite,  1, elu,           "alpha")                                             \
  X(Softplus,     "softplus",      Composite,  1, softplus,      "beta threshold")                                    \
  /* Python's // and %, on floats and integers. */                                                                    \
  X(FloorDivide,  "floor_divide",  Composite,  2, floor_divide,  "")                                                  \
  X(Remainder,    "remainder",     Composite,  2, remainder,     "")                                                  \
  X(Tan,          "tan",           Composite,  1, tan,           "")                                                  \
  X(Asin,         "asin",          Composite,  1, asin,          "")                                                  \
  X(Acos,         "acos",          Composite,  1, acos,          "")                                                  \
  X(Atan,         "atan",          Composite,  1, atan,          "")                                                  \
  X(Sinh,         "sinh",          Composite,  1, sinh,          "")                                                  \
  X(Cosh,         "cosh",          Composite,  1, cosh,          "")                                                  \
  X(Asinh,        "asinh",         Composite,  1, asinh,         "")                                                  \
  X(Acosh,        "acosh",         Composite,  1, acosh,         "")                                                  \
  X(Atanh,        "atanh",         Composite,  1, atanh,         "")                                                  \
  X(Erfinv,       "erfinv",        Composite,  1, erfinv,        "")                                                  \
  X(Digamma,      "digamma",       Composite,  1, digamma,       "")                                                  \
  X(NextAfter,    "nextafter",     Composite,  2, nextafter,     "")                                                  \
                                                                                                                      \
  X(CumSum,       "cumsum",        Composite,  1, cumsum,        "axis")                                              \
  X(CumProd,      "cumprod",       Composite,  1, cumprod,       "axis")                                              \
  X(LogCumSumExp, "logcumsumexp",  Composite,  1, logcumsumexp,  "axis")                                              \
  X(CumArgmin,    "cumargmin",     Composite,  1, cumargmin,     "axis")                                              \
  /* As `sort`, for any dtype and either direction. NaN is greater than every number, and the zeros are equal. */     \
  X(Argsort,      "argsort",       Composite,  1, argsort,       "axis descending size")                              \
                                                                                                                      \
  /* As with sum, the ascending `axes` stay, with size 1. */                                                          \
  X(Mean,         "mean",          Composite,  1, mean,          "axes")                                              \
  X(Variance,     "variance",      Composite,  1, variance,      "axes correction")                                   \
  X(LogSumExp,    "logsumexp",     Composite,  1, logsumexp,     "axes")                                              \
  X(Softmax,      "softmax",       Composite,  1, softmax,       "axis")                                              \
  X(LogSoftmax,   "log_softmax",   Composite,  1, log_softmax,   "axis")                                              \
  /* (x, weight, bias) -> (y, mean*, rstd*), over the axes from `axis` on, which stay in mean and rstd with size 1. */\
  /* Weight and bias have the shape of just those axes, and any float dtype. 1 and -0.0 stand for none. */            \
  X(LayerNorm,    "layer_norm",    Composite,  3, layer_norm,    "axis epsilon")                                      \
  /* (x, weight), likewise. */                                                                                        \
  X(RmsNorm,      "rms_norm",      Composite,  2, rms_norm,      "axis epsilon")                                      \
                                                                                                                      \
  /* (logits [n, classes], i64 target [n]) -> (loss [n], log-sum-exp* [n]). An ignored row's loss is 0. */            \
  X(CrossEntropy, "cross_entropy", Composite,  2, cross_entropy, "ignore_index")                                      \
  /* (log-probabilities [n, classes], i64 target [n]) -> loss [n]. */                                                 \
  X(NllLoss,      "nll_loss",      Composite,  2, nll_loss,      "ignore_index")                                      \
  /* (q [batch..., l, e], k [batch..., s, e], v [batch..., s, f], scale [], optional bias [batch..., l, s]) -> */     \
  /* (out [batch..., l, f], log-sum-exp* [batch..., l]). Scale and bias have any float dtype. With `causal`, */       \
  /* query i sees keys 0 to i. A row whose scores are all minus infinity gives zeros. */                              \
  X(Attention,    "attention",     Composite, -1, attention,     "causal")                                            \
  /* Result number `result` of attention or of attention_backward, permuted by `axes`. On a GPU these are not */      \
  /* expanded: those with the same operands become one kernel. */                                                     \
  X(FlashAttention,         "flash_attention",          Composite, -1, flash_attention, "axes causal result")         \
  X(FlashAttentionBackward, "flash_attention_backward", Composite, -1, flash_attention_backward,                      \
    "axes causal result")                                                                                             \
                                                                                                                      \
  /* (seed, stream), both i64[]: floats in [0, 1), and standard normal ones. */                                       \
  X(Uniform,      "uniform",       Composite,  2, uniform,       "dtype shape")                                       \
  X(Normal,       "normal",        Composite,  2, normal,        "dtype shape")                                       \
                                                                                                                      \
  /* (x [n, c, sizes...], weight [o, c / groups, window...], optional bias [o]) -> [n, o, positions...], all of */    \
  /* one dtype. The window's sizes are constants. `padding` zeros lie on both sides of an axis. */                    \
  X(Convolution, "convolution", Composite, -1, convolution, "dilation groups padding stride")                         \
  /* (y, weight, optional bias [c]) -> [n, c, shape...]: the gradient at x of that convolution, given the one at */   \
  /* its result. `shape` may exceed what the windows reach. */                                                        \
  X(ConvolutionTranspose, "convolution_transpose", Composite, -1, convolution_transpose,                              \
    "dilation groups padding shape stride")                                                                           \
  /* (y, x) -> [o, c / groups, window...]: likewise the gradient at the weight. */                                    \
  X(ConvolutionWeight, "convolution_weight", Composite, 2, convolution_weight,                                        \
    "dilation groups padding stride window")                                                                          \
                                                                                                                      \
  /* x [n, c, sizes...] -> (y, i64 indices), which count row-major within `sizes` and name the last NaN or else */    \
  /* the first maximum. With `ceil_mode` the last window may hang over the end. */                                    \
  X(MaxPool, "max_pool", Composite, 1, max_pool, "ceil_mode dilation padding stride window")                          \
  /* A `divisor` of 0 stands for the number of elements in the window. */                                             \
  X(AvgPool, "avg_pool", Composite, 1, avg_pool, "ceil_mode count_include_pad divisor padding stride window")         \
  /* To [n, c, shape...]. Window i of m covers the elements from floor(i size / m) to ceil((i + 1) size / m). */      \
  X(AdaptiveMaxPool, "adaptive_max_pool", Composite, 1, adaptive_max_pool, "shape")                                   \
  X(AdaptiveAvgPool, "adaptive_avg_pool", Composite, 1, adaptive_avg_pool, "shape")                                   \
  /* (g, indices) -> dx and g -> dx, where `shape` is the sizes of x. */                                              \
  X(MaxPoolBackward, "max_pool_backward", Composite, 2, max_pool_backward,                                            \
    "ceil_mode dilation padding shape stride window")                                                                 \
  X(AvgPoolBackward, "avg_pool_backward", Composite, 1, avg_pool_backward,                                            \
    "ceil_mode count_include_pad divisor padding shape stride window")                                                \
  X(AdaptiveAvgPoolBackward, "adaptive_avg_pool_backward", Composite, 1, adaptive_avg_pool_backward, "shape")         \
                                                                                                                      \
  /* (x [n, c, sizes...], weight [c], bias [c]) -> (y, mean* [c], rstd* [c], unbiased variance* [c]). As in */        \
  /* layer_norm, weight and bias have any float dtype. */                                                             \
  X(BatchNorm, "batch_norm", Composite, 3, batch_norm, "epsilon")                                                     \
  /* (x, weight, bias, mean [c], variance [c]) -> y. */                                                               \
  X(BatchNormEval, "batch_norm_eval", Composite, 5, batch_norm_eval, "epsilon")                                       \
  /* (x, weight, bias) -> (y, mean* [n, groups], rstd* [n, groups]). */                                               \
  X(GroupNorm, "group_norm", Composite, 3, group_norm, "epsilon groups")                                              \
  /* (g, x, weight, mean, rstd) -> (dx, dweight*, dbias*). */                                                         \
  X(BatchNormBackward, "batch_norm_backward", Composite, 5, batch_norm_backward, "")                                  \
  X(GroupNormBackward, "group_norm_backward", Composite, 5, group_norm_backward, "groups")                            \
                                                                                                                      \
  /* Resamples `axis` to `size` elements, 1 / `scale` apart; a scale of 0 is the ratio of the sizes. Nearest */       \
  /* samples at the start of each new element, or with `centred` at its middle, as the other two do. */               \
  X(ResizeNearest, "resize_nearest", Composite, 1, resize_nearest, "axis centred scale size")                         \
  X(ResizeLinear, "resize_linear", Composite, 1, resize_linear, "align_corners axis scale size")                      \
  X(ResizeCubic, "resize_cubic", Composite, 1, resize_cubic, "align_corners axis scale size")                         \
                                                                                                                      \
  /* All the results of a callee (ir/callee.h), whose symbols have the values `sizes`. */                             \
  X(Call, "call", Composite, -1, call, "callee sizes")                                                                \
                                                                                                                      \
  /* Backward forms. g is the gradient at the first result y. (g, x) -> dx: */                                        \
  X(GeluBackward,         "gelu_backward",          Composite,  2, gelu_backward,          "approximate")             \
  X(SiluBackward,         "silu_backward",          Composite,  2, silu_backward,          "")                        \
  /* (g, y) -> dx: */                                                                                                 \
  X(SoftmaxBackward,      "softmax_backward",       Composite,  2, softmax_backward,       "axis")                    \
  X(LogSoftmaxBackward,   "log_softmax_backward",   Composite,  2, log_softmax_backward,   "axis")                    \
  /* (g, x, weight, mean, rstd) -> (dx, dweight*, dbias*). */                                                         \
  X(LayerNormBackward,    "layer_norm_backward",    Composite,  5, layer_norm_backward,    "axis")                    \
  /* (g, logits, target, log-sum-exp) -> dlogits. */                                                                  \
  X(CrossEntropyBackward, "cross_entropy_backward", Composite,  4, cross_entropy_backward, "ignore_index")            \
  /* (g, out, log-sum-exp*, q, k, v, scale, optional bias) -> (dq, dk, dv, dbias*). */                                \
  X(AttentionBackward,    "attention_backward",     Composite, -1, attention_backward,     "causal")
// clang-format on

#define HAGANE_OPS(X) HAGANE_PRIMITIVES(X) HAGANE_COMPOSITES(X)
