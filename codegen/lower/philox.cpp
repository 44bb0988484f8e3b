#include "codegen/lower/philox.h"

#include <algorithm>

namespace hagane::codegen {
namespace {

constexpr int kRounds = 10;
constexpr std::array<int64_t, 2> kMultipliers = {0xd2511f53, 0xcd9e8d57};
constexpr std::array<int64_t, 2> kKeySteps = {0x9e3779b9, 0xbb67ae85};
constexpr int64_t kLowWord = 0xffffffff;

}  // namespace

// Each 32-bit word is the low half of a 64-bit lane, and whatever is in the high half stays there. That is the form
// that the widening vector multiply reads, so a round needs no shuffles and the masks cost nothing.
// Unrolled, the rounds would take several times as long to compile.
Number philox(Number seed, Number stream, Number position) {
  const int lanes = std::max({seed.lanes(), stream.lanes(), position.lanes()});
  const auto word = [&](Number initial) { return Variable(initial.splat(lanes)); };
  const std::array counter = {word(position), word(position >> 32), word(stream), word(stream >> 32)};
  const std::array key = {Variable(seed), Variable(seed >> 32)};
  seed.emit().loop(kRounds, [&](const ir::Expr&) {
    const Number first = (counter[0].get() & kLowWord) * kMultipliers[0];
    const Number second = (counter[2].get() & kLowWord) * kMultipliers[1];
    counter[0].set((second >> 32) ^ (counter[1].get() ^ key[0].get()));
    counter[1].set(second);
    counter[2].set((first >> 32) ^ (counter[3].get() ^ key[1].get()));
    counter[3].set(first);
    for (size_t i = 0; i < key.size(); ++i) key[i].set(key[i].get() + kKeySteps[i]);
  });
  return (counter[0].get() & kLowWord) | (counter[1].get() << 32);
}

}  // namespace hagane::codegen
