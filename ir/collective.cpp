#include "ir/collective.h"

#include <utility>

namespace hagane::ir {
namespace {

constexpr std::array<std::string_view, 5> kKinds = {"all_reduce", "all_gather", "reduce_scatter", "broadcast",
                                                    "barrier"};
constexpr std::array<std::string_view, 5> kReductions = {"sum", "avg", "product", "min", "max"};

std::vector<Literal> numbers_of(const Collective& collective) {
  const auto& [kind, reduction, group, root, bucket_bytes, overlaps, tags] = collective;
  std::vector<Literal> numbers;
  for (const int64_t number : {static_cast<int64_t>(kind), static_cast<int64_t>(reduction), int64_t{group},
                               int64_t{root}, bucket_bytes, int64_t{overlaps}})
    numbers.emplace_back(DType::Int64, number);
  for (const int64_t tag : tags) numbers.emplace_back(DType::Int64, tag);
  return numbers;
}

}  // namespace

Attributes collective_call(std::string_view function, const Collective& collective,
                           const CollectiveSignature& signature, const Origin& origin) {
  Graph region;
  region.symbols = signature.symbols;
  for (const TensorType& type : signature.operands) region.add_input(fmt::format("x{}", region.inputs().size()), type);
  for (const auto& [dtype, shape] : signature.results) {
    const Value result = region.add(Op::Constant, {}, {attr::kShape(shape), attr::kValue({dtype, 0})});
    region.outputs.push_back({fmt::format("y{}", region.outputs.size()), result});
  }
  const Callee::Kind kind = signature.on_gpu ? Callee::Kind::ExternalCuda : Callee::Kind::External;
  return call_attributes({kind, {std::move(region)}, std::string(function), numbers_of(collective)}, origin);
}

Collective collective_of(std::span<const Literal> numbers, const Origin& origin) {
  const auto next = [&](int64_t bound) {
    if (numbers.empty() || numbers[0].dtype() != DType::Int64 || numbers[0].integer() < 0 ||
        numbers[0].integer() >= bound)
      fail(origin, "the numbers of the callee describe no collective");
    return std::exchange(numbers, numbers.subspan(1)).front().integer();
  };
  Collective collective = {.kind = static_cast<Collective::Kind>(next(kKinds.size())),
                           .reduction = static_cast<Collective::Reduction>(next(kReductions.size())),
                           .group = static_cast<int>(next(INT32_MAX)),
                           .root = static_cast<int>(next(INT32_MAX)),
                           .bucket_bytes = next(INT64_MAX),
                           .overlaps = next(2) != 0};
  while (!numbers.empty()) collective.tags.push_back(next(INT64_MAX));
  return collective;
}

std::string to_string(const Collective& collective) {
  const std::string_view kind = kKinds.at(static_cast<size_t>(collective.kind));
  if (collective.kind == Collective::Kind::Broadcast) return fmt::format("{} from rank {}", kind, collective.root);
  if (!collective.reduces()) return std::string(kind);
  return fmt::format("{}({})", kind, kReductions.at(static_cast<size_t>(collective.reduction)));
}

}  // namespace hagane::ir
