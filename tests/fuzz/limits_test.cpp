// The limits of docs/limits.md. test_onnx_limits.py has those of ONNX.

#include <hagane/data_parallel.h>
#include <hagane/nn.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "codegen/tune/tuning_file.h"
#include "ir/text.h"
#include "tests/catch.h"
#include "tests/fuzz/targets.h"
#include "tests/support/temporary_folder.h"

namespace hagane::testing {
namespace {

/// While it lives, the process can take only 512 MiB more, unless AddressSanitizer needs them for itself.
class MemoryCap {
 public:
  MemoryCap() {
    getrlimit(RLIMIT_AS, &usual_);
#ifndef __SANITIZE_ADDRESS__
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit cap = {std::min(pages * sysconf(_SC_PAGESIZE) + (512 << 20), usual_.rlim_max), usual_.rlim_max};
    REQUIRE(setrlimit(RLIMIT_AS, &cap) == 0);
#endif
  }
  ~MemoryCap() { setrlimit(RLIMIT_AS, &usual_); }
  MemoryCap(const MemoryCap&) = delete;
  MemoryCap& operator=(const MemoryCap&) = delete;

 private:
  rlimit usual_{};
};

void check_refused(std::string_view target, const std::string& input, const std::string& cause) {
  const MemoryCap cap;
  CHECK_THROWS_WITH(fuzz_target(target).parse(input), ContainsSubstring(cause));
}

std::string repeated(std::string piece, size_t count) {
  const size_t length = piece.size() * count;
  while (piece.size() < length) piece.append(piece, 0, length - piece.size());
  return piece;
}

/// With the numbers from 0 on for its {0}, and from 1 on for its {1}.
std::string numbered(std::string_view piece, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += fmt::format(fmt::runtime(piece), i, i + 1);
  return text;
}

std::string word(uint64_t value, size_t bytes = 8) { return {reinterpret_cast<const char*>(&value), bytes}; }

TEST_CASE("a chain of 100,000 nodes is within the limits of the text") {
  const std::string text = "hir 1\ninput x0 : f32[2, 3]\n" + numbered("x{1} = neg(x{0})\n", 100'000);
  const MemoryCap cap;
  CHECK(ir::parse_graph(text).size() == 100'001);
}

TEST_CASE("a text that is too long, or stands for too much, is refused") {
  const std::string start = "hir 1\ninput x : f32[]\n";
  check_refused("hir", start + repeated("output y = neg(neg(neg(neg(neg(neg(neg(x)))))))\n", 1'000'000),
                "more than 1000000 values");
  check_refused("hir", start + "y = concat(" + repeated("x,", 30'000'000), "more than 250000 items");
  check_refused("hir", start + "callee c = branch " + repeated("{\n}", 1'000'000), "at most 2 regions");

  std::string region = "input x : f32[]\noutput x\n";
  for (int depth = 0; depth < 60; ++depth) {
    region = "input x : f32[]\ncallee c = external \"f\" () {\n" + region +
             "}\noutput y = call(call(x, callee=c, sizes=[]), callee=c, sizes=[])\n";
  }
  check_refused("hir", "hir 1\n" + region, "expand to more than 16000000");

  const std::string power =
      "callee c = external \"f\" () {\nsymbol k\ninput x : f32[]\n"
      "output y = iota(axis=0, shape=[k" +
      repeated(" * k", 200) + "])\n}\n";
  check_refused(
      "hir",
      start + numbered("symbol s{0}\n", 12) + power + "y = call(x, callee=c, sizes=[" + numbered("s{0} + ", 12) + "0])",
      "multiplies out to more than");

  const std::string growing =
      "x{1} = concat(x{0}, adaptive_avg_pool(x{0}, shape=[1]), avg_pool(x{0}, ceil_mode=false, "
      "count_include_pad=true, divisor=0, padding=[0], stride=[3], window=[1]), axis=2)\n";
  check_refused("hir", "hir 1\nsymbol n\ninput x0 : f32[1, 1, n]\n" + numbered(growing, 100), "more than 256 terms");
}

TEST_CASE("a header that is too long, or promises too much, is refused") {
  const auto with_length = [](const std::string& header) { return word(header.size()) + header; };
  check_refused("safetensors", word(uint64_t{1} << 40), "past the limit of 100000000");
  check_refused("safetensors", with_length(R"({"a": {"shape": )" + repeated("[", 10'000'000)), "a nested list");
  check_refused("safetensors", with_length(R"({"a": {"shape": [)" + repeated("1,", 10'000'000)), "more than 16");
  check_refused("safetensors", with_length(R"({"a": {)" + numbered(R"("{0}":0,)", 1'000'001)), "more than 1000000");
  check_refused("safetensors",
                with_length(R"({"a":{"dtype":"U8","shape":[99999999999],"data_offsets":[0,99999999999]}})"),
                "truncated");

  const auto npy = [](const std::string& sizes) {
    const std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (" + sizes + ")}";
    return "\x93NUMPY" + word(2, 2) + word(header.size(), 4) + header;
  };
  check_refused("npy", npy(repeated("1,", 100'000)), "past the limit of 65535");
  check_refused("npy", npy(repeated("1,", 17)), "more than 16 dimensions");
  check_refused("npy", npy("99999999999,"), "truncated");

  const std::string program = "\x89HAGANE\n" + word(1) + word(0) + with_length("hir 1") + word(0);
  check_refused("program", program + word(250'001) + std::string(64, '\0'), "of at most 250000");
  check_refused("schema", "f(" + repeated("Tensor x, ", 500), "at most 4096 bytes");
}

TEST_CASE("JSON that is too deep or too long is refused before its tree is built") {
  for (const char* target : {"tuning", "checkpoint"}) {
    check_refused(target, repeated("[", 60'000'000), "nests more than 64 deep");
    check_refused(target, "[" + repeated("{},", 20'000'000), "more than 2000000 values");
    check_refused(target, std::string((64 << 20) + 1, ' '), "of at most 67108864");
  }
  check_refused("deepspeed", repeated("[", 60'000'000), "too many for a configuration");
  check_refused("deepspeed", repeated("[", 500'000) + repeated("]", 500'000), "nests more than 64 deep");
}

TEST_CASE("the numbers in the index of a checkpoint are integers that fit") {
  for (const char* ranks : {"1e300", "4294967298", "2.5", "0", "true"}) {
    check_refused("checkpoint", fmt::format(R"({{"hagane_checkpoint":1,"generation":1,"ranks":{}}})", ranks),
                  "ranks must be an integer from 1 to 2147483647");
  }
}

TEST_CASE("a checkpoint of a later version is refused, whatever else its index holds") {
  check_refused("checkpoint", R"({"hagane_checkpoint":2})", "has version 2, and this Hagane reads version 1");
}

TEST_CASE("a changed byte in a checkpoint is found") {
  const TemporaryFolder folder;
  nn::Linear layer(2, 1);
  distributed::save_checkpoint({&layer}, folder.path());
  const std::filesystem::path part = folder / "checkpoint-1-rank-0-of-1.safetensors";
  std::string bytes = contents_of(part);
  bytes.back() ^= 1;
  overwrite(part, bytes);
  const auto is_found = ContainsSubstring(R"(the checksum of "model.weight" does not match)");
  CHECK_THROWS_WITH(distributed::load_checkpoint({&layer}, folder.path()), is_found);
  CHECK_THROWS_WITH(distributed::merge_checkpoint(folder.path(), folder / "merged"), is_found);
}

TEST_CASE("a tuning file does not grow past what can be read") {
  const TemporaryFolder folder;
  const codegen::TuningRecord record = {"machine", "kernel", std::string(64 << 20, 'x')};
  CHECK_THROWS_WITH(codegen::add_to_tuning_file(folder / "file", {&record, 1}), ContainsSubstring("it is full"));
  CHECK(std::filesystem::is_empty(folder.path()));
}

}  // namespace
}  // namespace hagane::testing
