// The fuzzers' entry points on their seeds, and on what they have found, which is kept as findings/TARGET-*.

#include "tests/catch.h"
#include "tests/fuzz/onnx_target.h"
#include "tests/support/temporary_folder.h"

namespace hagane::testing {
namespace {

size_t flip_a_bit(uint8_t* bytes, size_t size, size_t /*room*/) {
  if (size > 0) bytes[size / 2] ^= 1;
  return size;
}

TEST_CASE("each parser accepts its seeds, and takes a damaged one for a seed or a user's mistake") {
  std::minstd_rand random(1);
  for (const FuzzTarget& target : fuzz_targets()) {
    INFO(target.name);
    const Seeds seeds = target.seeds();
    int refused = 0;
    for (const std::string& seed : seeds) REQUIRE_NOTHROW(target.parse(seed));
    for (size_t round = 0; round < 100 && !seeds.empty(); ++round) {
      std::string input = seeds[round % seeds.size()];
      if (target.name == "onnx") {
        input = mutate_message(input, random, flip_a_bit);
      } else {
        char& byte = input[random() % input.size()];
        byte = static_cast<char>(byte ^ 1 << random() % 8);
      }
      refused += target.accepts(input) ? 0 : 1;
    }
    CHECK((refused > 0 || seeds.empty()));
  }
}

TEST_CASE("what the fuzzers have found stays mended") {
  for (const std::filesystem::path& path : std::filesystem::directory_iterator("tests/fuzz/findings")) {
    INFO(path);
    const std::string name = path.filename();
    CHECK_NOTHROW(fuzz_target(name.substr(0, name.find('-'))).accepts(contents_of(path)));
  }
}

}  // namespace
}  // namespace hagane::testing
