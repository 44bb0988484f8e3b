#include "ir/text/value_reader.h"

#include <charconv>
#include <cmath>

#include "ir/polynomial.h"

namespace hagane::ir::text {
namespace {

// Multiplying out a short text can give a huge polynomial.
constexpr int kMaxFactors = 256;
constexpr int kMaxTerms = 256;

template <class T, class... Base>
std::optional<T> convert(std::string_view number, Base... base) {
  T value{};
  const auto [end, error] =
      std::from_chars(std::to_address(number.begin()), std::to_address(number.end()), value, base...);
  return error == std::errc() && end == std::to_address(number.end()) ? std::optional(value) : std::nullopt;
}

std::optional<Literal> convert_literal(std::string_view number, DType dtype) {
  if (dtype == DType::Bool) {
    return number == "true" || number == "false" ? std::optional(Literal(dtype, number == "true")) : std::nullopt;
  }
  if (number.starts_with("0x")) {
    const auto bits = convert<uint64_t>(number.substr(2), 16);
    if (!bits || Literal::load(dtype, &*bits).bits() != *bits) return std::nullopt;
    return Literal::load(dtype, &*bits);
  }
  if (is_integer(dtype)) {
    const auto value = convert<int64_t>(number);
    if (!value || Literal(dtype, *value).integer() != *value) return std::nullopt;
    return Literal(dtype, *value);
  }
  std::optional<double> value = convert<double>(number);
  if (dtype != DType::Float64) value = convert<float>(number);
  if (!value || std::isinf(Literal(dtype, *value).real()) != std::isinf(*value)) return std::nullopt;
  return Literal(dtype, *value);
}

/// Terms inside a quotient count each time that it occurs, since that is how often they are evaluated.
void count_terms(const Expr& size, int& count) {
  // The lowest integer has no magnitude to print after its sign.
  const auto require_fit = [](int64_t number) {
    if (number == INT64_MIN) fail({}, "a size or an index does not fit in 64 bits");
  };
  require_fit(size.constant());
  for (const Monomial& monomial : size.monomials()) {
    require_fit(monomial.coefficient);
    if (++count > kMaxTerms) fail({}, "a size multiplies out to more than {} terms", kMaxTerms);
    for (const auto& atom : monomial.factors) {
      count_terms(atom->left, count);
      count_terms(atom->right, count);
    }
  }
}

Expr bounded(Expr size) {
  require_short(size);
  return size;
}

}  // namespace

void require_short(const Expr& size) {
  int count = 0;
  count_terms(size, count);
}

Literal parse_literal(std::string_view number, DType dtype) {
  const std::optional<Literal> literal = convert_literal(number, dtype);
  if (!literal) fail({}, "`{}` is not a value of {}", number, dtype);
  return *literal;
}

bool ValueReader::declare_symbol(std::string_view name) {
  return symbols_.emplace(name, static_cast<int>(symbols_.size())).second;
}

bool ValueReader::declare_callee(std::string_view name, CalleeRef callee) {
  return callees_.emplace(name, std::move(callee)).second;
}

int64_t ValueReader::integer() { return parse_literal(scanner_.number("an integer"), DType::Int64).integer(); }

DType ValueReader::dtype() {
  const std::string_view name = scanner_.name("a dtype such as f32");
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype) fail({}, "`{}` is not a dtype; those are bool, u8, i8, i16, i32, i64, f16, bf16, f32 and f64", name);
  return *dtype;
}

template <class T>
std::vector<T> ValueReader::list() {
  std::vector<T> items;
  scanner_.expect('[');
  if (scanner_.accept(']')) return items;
  do {
    if (items.size() == kMaxRank) fail({}, "a tensor has at most {} axes", kMaxRank);
    items.push_back(read<T>());
  } while (scanner_.accept(','));
  scanner_.expect(']');
  return items;
}

template <class T>
T ValueReader::read() {
  if constexpr (std::same_as<T, bool>) {
    return parse_literal(scanner_.number("true or false"), DType::Bool).integer() != 0;
  } else if constexpr (std::same_as<T, int64_t>) {
    return integer();
  } else if constexpr (std::same_as<T, double>) {
    return parse_literal(scanner_.number("a number"), DType::Float64).real();
  } else if constexpr (std::same_as<T, DType>) {
    return dtype();
  } else if constexpr (std::same_as<T, Expr>) {
    return size();
  } else if constexpr (std::same_as<T, CalleeRef>) {
    const std::string_view name = scanner_.name("a callee");
    if (!callees_.contains(name)) fail({}, "the callee `{}` is not defined yet", name);
    return callees_.at(name);
  } else if constexpr (std::same_as<T, Literal>) {
    fail({}, "a value is written as in `zero = constant(0) : f32[2, 3]`");
  } else {
    return list<typename T::value_type>();
  }
}

TensorType ValueReader::type() { return {dtype(), list<Expr>()}; }

Attribute ValueReader::attribute() {
  const size_t start = scanner_.position();
  const std::string_view name = scanner_.name("an attribute");
  scanner_.expect('=');
#define HAGANE_READ_ATTRIBUTE(constant, text, Type) \
  if (name == (text)) return attr::constant(read<Type>());
  HAGANE_ATTRIBUTES(HAGANE_READ_ATTRIBUTE)
#undef HAGANE_READ_ATTRIBUTE
  scanner_.blame(start);
  fail({}, "there is no attribute `{}`", name);
}

Expr ValueReader::size() {
  factors_left_ = kMaxFactors;
  return sum(0);
}

// Expr's own + would join a quotient and its remainder, which a product leaves apart, and so change a printed size.
Expr ValueReader::sum(int depth) {
  Expr total = product(depth);
  while (true) {
    if (scanner_.accept('+')) {
      total = bounded(polynomial::add(total, product(depth)));
    } else if (scanner_.accept('-')) {
      total = bounded(polynomial::add(total, product(depth), -1));
    } else {
      return total;
    }
  }
}

Expr ValueReader::product(int depth) {
  Expr total = factor(depth);
  while (true) {
    const char op = scanner_.peek();
    if (op != '*' && op != '/' && op != '%') return total;
    scanner_.expect(op);
    const Expr next = factor(depth);
    if (op != '*' && next == 0) fail({}, "a size is divided by zero");
    total = bounded(op == '*' ? total * next : op == '/' ? floor_div(total, next) : mod(total, next));
  }
}

Expr ValueReader::factor(int depth) {
  if (depth > kMaxNesting) fail({}, "a size nests more than {} deep", kMaxNesting);
  if (--factors_left_ < 0) fail({}, "a size has more than {} numbers and symbols", kMaxFactors);
  if (scanner_.accept('-')) return -factor(depth + 1);
  if (scanner_.accept('(')) {
    const Expr inner = sum(depth + 1);
    scanner_.expect(')');
    return inner;
  }
  if (scanner_.at_number()) return integer();

  const bool call = scanner_.after_name() == '(';
  const std::string_view name = scanner_.name("a size");
  if (call && (name == "min" || name == "max")) {
    scanner_.expect('(');
    const Expr a = sum(depth + 1);
    scanner_.expect(',');
    const Expr b = sum(depth + 1);
    scanner_.expect(')');
    return name == "min" ? min(a, b) : max(a, b);
  }
  const auto found = symbols_.find(name);
  if (found == symbols_.end()) fail({}, "`{0}` is not a symbol; declare it first with `symbol {0}`", name);
  return Expr::symbol(found->second);
}

}  // namespace hagane::ir::text
