// The ops of ops.h as members, with their in-place forms. tensor.h includes this inside class Tensor.

/// This very tensor if it has that dtype already.
Tensor to(DType dtype, Location where = Location::current()) const;

#define HAGANE_DECLARE(name)                               \
  Tensor name(Location where = Location::current()) const; \
  Tensor name##_(Location where = Location::current()) const;
HAGANE_DETAIL_UNARY_OPS(HAGANE_DECLARE)
#undef HAGANE_DECLARE

#define HAGANE_DECLARE(name) Tensor name(Location where = Location::current()) const;
HAGANE_DETAIL_PREDICATES(HAGANE_DECLARE)
#undef HAGANE_DECLARE

#define HAGANE_DECLARE(name)                                                     \
  Tensor name(const Operand& other, Location where = Location::current()) const; \
  Tensor name##_(const Operand& other, Location where = Location::current()) const;
HAGANE_DETAIL_BINARY_OPS(HAGANE_DECLARE)
#undef HAGANE_DECLARE

#define HAGANE_DECLARE(name, ...)                                       \
  Tensor name(__VA_ARGS__, Location where = Location::current()) const; \
  Tensor name##_(__VA_ARGS__, Location where = Location::current()) const;
HAGANE_DECLARE(add, const Operand& other, const Operand& alpha)
HAGANE_DECLARE(sub, const Operand& other, const Operand& alpha)
HAGANE_DECLARE(div, const Operand& other, std::string_view rounding_mode)
HAGANE_DECLARE(addcmul, const Tensor& tensor1, const Tensor& tensor2, const Operand& value = 1)
HAGANE_DECLARE(addcdiv, const Tensor& tensor1, const Tensor& tensor2, const Operand& value = 1)
HAGANE_DECLARE(clamp, const std::optional<Operand>& min, const std::optional<Operand>& max = {})
HAGANE_DECLARE(lerp, const Tensor& end, const Operand& weight)
HAGANE_DECLARE(masked_fill, const Tensor& mask, const Operand& value)
HAGANE_DECLARE(tril, const Size& diagonal = 0)
HAGANE_DECLARE(triu, const Size& diagonal = 0)
HAGANE_DECLARE(scatter, int64_t dim, const Tensor& index, const Operand& src)
HAGANE_DECLARE(scatter_add, int64_t dim, const Tensor& index, const Tensor& src)
HAGANE_DECLARE(index_add, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha = 1)
HAGANE_DECLARE(index_copy, int64_t dim, const Tensor& index, const Tensor& source)
HAGANE_DECLARE(index_put, const std::vector<Tensor>& indices, const Operand& values, bool accumulate = false)
#undef HAGANE_DECLARE

Tensor zero_(Location where = Location::current()) const;
Tensor uniform_(const Scalar& from = 0, const Scalar& to = 1, Location where = Location::current()) const;
Tensor normal_(const Scalar& mean = 0, const Scalar& std = 1, Location where = Location::current()) const;
Tensor bernoulli_(const Operand& p = 0.5, Location where = Location::current()) const;

#define HAGANE_DECLARE(name)                                                                \
  Tensor name(const Dims& dims = {}, bool keepdim = false, std::optional<DType> dtype = {}, \
              Location where = Location::current()) const;
HAGANE_DETAIL_ACCUMULATIONS(HAGANE_DECLARE)
#undef HAGANE_DECLARE

#define HAGANE_DECLARE(name) \
  Tensor name(const Dims& dims = {}, bool keepdim = false, Location where = Location::current()) const;
HAGANE_DETAIL_REDUCTIONS(HAGANE_DECLARE)
#undef HAGANE_DECLARE

Tensor max(Location where = Location::current()) const;
Tensor min(Location where = Location::current()) const;
std::tuple<Tensor, Tensor> max(int64_t dim, bool keepdim = false, Location where = Location::current()) const;
std::tuple<Tensor, Tensor> min(int64_t dim, bool keepdim = false, Location where = Location::current()) const;
Tensor argmax(std::optional<int64_t> dim = {}, bool keepdim = false, Location where = Location::current()) const;
Tensor argmin(std::optional<int64_t> dim = {}, bool keepdim = false, Location where = Location::current()) const;
Tensor var(const Dims& dims = {}, double correction = 1, bool keepdim = false,
           Location where = Location::current()) const;
Tensor std(const Dims& dims = {}, double correction = 1, bool keepdim = false,
           Location where = Location::current()) const;
Tensor norm(double p = 2, const Dims& dims = {}, bool keepdim = false, Location where = Location::current()) const;
Tensor softmax(int64_t dim, std::optional<DType> dtype = {}, Location where = Location::current()) const;
Tensor log_softmax(int64_t dim, std::optional<DType> dtype = {}, Location where = Location::current()) const;

Tensor cumsum(int64_t dim, std::optional<DType> dtype = {}, Location where = Location::current()) const;
Tensor cumprod(int64_t dim, std::optional<DType> dtype = {}, Location where = Location::current()) const;
std::tuple<Tensor, Tensor> sort(int64_t dim = -1, bool descending = false, Location where = Location::current()) const;
Tensor argsort(int64_t dim = -1, bool descending = false, Location where = Location::current()) const;
std::tuple<Tensor, Tensor> topk(const Size& k, int64_t dim = -1, bool largest = true,
                                Location where = Location::current()) const;
Tensor nonzero(Location where = Location::current()) const;
Tensor masked_select(const Tensor& mask, Location where = Location::current()) const;

Tensor matmul(const Tensor& other, Location where = Location::current()) const;
Tensor mm(const Tensor& other, Location where = Location::current()) const;
Tensor bmm(const Tensor& other, Location where = Location::current()) const;

Tensor index(const std::vector<Tensor>& indices, Location where = Location::current()) const;
Tensor index_select(int64_t dim, const Tensor& index, Location where = Location::current()) const;
Tensor gather(int64_t dim, const Tensor& index, Location where = Location::current()) const;
Tensor flip(const Dims& dims, Location where = Location::current()) const;
Tensor repeat(const Sizes& repeats, Location where = Location::current()) const;
