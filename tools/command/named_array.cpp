#include "tools/command/named_array.h"

#include <random>

#include "frontend/files/npy.h"
#include "runtime/allocator.h"
#include "runtime/thread_pool.h"

namespace hagane::command {

NamedArray::NamedArray(std::string name, DType dtype, ir::Sizes sizes)
    : NamedArray(std::move(name), dtype, std::move(sizes), nullptr) {
  const auto owner =
      std::make_shared<runtime::Allocation>(byte_count(type()).constant(), ir::Origin{ir::intern(name_)});
  memory_ = {owner, owner->data()};
}

NamedArray NamedArray::from_npy(std::string name, const std::string& path, DType wanted) {
  const detail::InputFile file(path, {.op = ir::intern("input " + name)});
  const detail::StoredArray stored = detail::read_npy_header(file);
  const bool holds_bits = wanted == DType::BFloat16 && stored.dtype == DType::Int16;
  NamedArray array(std::move(name), holds_bits ? wanted : stored.dtype, stored.shape);
  detail::read_elements(file, stored, array.data());
  if (stored.column_major && array.count() > 0) return array.reordered_from_column_major();
  return array;
}

NamedArray NamedArray::reordered_from_column_major() const {
  ir::Sizes strides(sizes_.size(), 1);
  for (size_t axis = 1; axis < sizes_.size(); ++axis) strides[axis] = strides[axis - 1] * sizes_[axis - 1];
  NamedArray result(name_, dtype_, sizes_);
  int64_t next = 0;
  for (const int64_t position : ir::positions(0, sizes_, strides)) (*this)[position].store(result.element(next++));
  return result;
}

void NamedArray::save_npy(const std::string& path) const {
  detail::OutputFile file(path, {});
  detail::write_npy_header(file, dtype_, sizes_);
  file.write(std::string_view(reinterpret_cast<const char*>(data()), bytes()));
  file.commit();
}

void NamedArray::fill_randomly(uint64_t seed, int largest_integer) {
  constexpr int64_t kPiece = 1 << 16;
  const int64_t total = count();
  runtime::parallel_for((total + kPiece - 1) / kPiece, [&](int64_t piece) {
    std::mt19937_64 random(seed + piece);
    std::normal_distribution<double> normal;
    std::uniform_int_distribution<int> digit(0, dtype_ == DType::Bool ? 1 : largest_integer);
    for (int64_t position = piece * kPiece; position < std::min(total, (piece + 1) * kPiece); ++position) {
      const auto value =
          is_floating_point(dtype_) ? ir::Literal(dtype_, normal(random)) : ir::Literal(dtype_, digit(random));
      value.store(element(position));
    }
  });
}

}  // namespace hagane::command
