// What libFuzzer calls. HAGANE_FUZZ_TARGET names the parser. With HAGANE_FUZZ_PREPARE, the program only writes each
// target's seeds and dictionary into that folder.

#include <algorithm>
#include <iomanip>

#include "tests/fuzz/onnx_target.h"
#include "tests/support/temporary_folder.h"

namespace {

using namespace hagane::testing;

const FuzzTarget* chosen = nullptr;

void prepare(const FuzzTarget& target, const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder / "corpus");
  int number = 0;
  for (const std::string& seed : target.seeds()) overwrite(folder / "corpus" / fmt::format("seed-{}", ++number), seed);
  std::istringstream words(target.words);
  std::ofstream dictionary(folder / "dictionary");
  for (std::string word; words >> word;) dictionary << std::quoted(word) << '\n';
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* bytes, size_t size, size_t room);

int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  if (const char* const folder = std::getenv("HAGANE_FUZZ_PREPARE")) {
    for (const FuzzTarget& target : fuzz_targets()) prepare(target, std::filesystem::path(folder) / target.name);
    std::exit(0);
  }
  const char* const name = std::getenv("HAGANE_FUZZ_TARGET");
  chosen = &fuzz_target(name != nullptr ? name : "hir");
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  chosen->accepts({bytes, bytes + size});
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* bytes, size_t size, size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  if (chosen->name != "onnx" || random() % 8 == 0) return LLVMFuzzerMutate(bytes, size, room);
  const std::string changed = mutate_message(std::string(bytes, bytes + size), random, LLVMFuzzerMutate);
  if (changed.size() > room) return LLVMFuzzerMutate(bytes, size, room);
  std::ranges::copy(changed, bytes);
  return changed.size();
}
}
// NOLINTEND(readability-identifier-naming)
