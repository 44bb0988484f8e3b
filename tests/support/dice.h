#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>
#include <utility>

namespace hagane::testing {

/// Seeded random choices. It avoids the standard distributions, whose results differ from one library to the next.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  /// Both ends included.
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(bits() % (high - low + 1)); }
  int64_t below(size_t count) { return static_cast<int64_t>(bits() % count); }
  bool one_in(int count) { return below(count) == 0; }
  double real(double low, double high) { return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53; }

  template <class Range>
  auto among(const Range& choices) {
    return std::data(choices)[below(std::size(choices))];
  }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return std::data(choices)[below(choices.size())];
  }

  template <class Range>
  void shuffle(Range& items) {
    for (size_t count = items.size(); count > 1; --count) std::swap(items[count - 1], items[below(count)]);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace hagane::testing
