#include "codegen/lower/philox.h"

namespace hagane::codegen {
namespace {

constexpr int kRounds = 10;
constexpr std::array<int64_t, 2> kMultipliers = {0xd2511f53, 0xcd9e8d57};
constexpr std::array<int64_t, 2> kKeySteps = {0x9e3779b9, 0xbb67ae85};
constexpr int64_t kLowWord = 0xffffffff;

}  // namespace

// Each 32-bit word is the low half of a 64-bit lane, and whatever is in the high half stays there. That is the form
// that the widening vector multiply reads, so a round needs no shuffles and the masks cost nothing.
Number philox(Number seed, Number stream, Number position) {
  std::array words = {position, position >> 32, stream, stream >> 32};
  std::array key = {seed, seed >> 32};
  for (int round = 0; round < kRounds; ++round) {
    const Number first = (words[0] & kLowWord) * kMultipliers[0];
    const Number second = (words[2] & kLowWord) * kMultipliers[1];
    words = {(second >> 32) ^ (words[1] ^ key[0]), second, (first >> 32) ^ (words[3] ^ key[1]), first};
    key = {key[0] + kKeySteps[0], key[1] + kKeySteps[1]};
  }
  return (words[0] & kLowWord) | (words[1] << 32);
}

}  // namespace hagane::codegen
