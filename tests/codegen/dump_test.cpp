#include "codegen/dump.h"

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

#include "codegen/driver.h"
#include "tests/catch.h"
#include "tests/support/hir.h"
#include "tests/support/temporary_folder.h"

namespace hagane::codegen {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;

class DumpFolder {
 public:
  Files files() const {
    Files found;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path)) {
      if (entry.is_regular_file()) std::ifstream(entry.path()) >> found[entry.path().lexically_relative(path)];
    }
    return found;
  }

  testing::TemporaryFolder folder;
  std::string path = folder.path();
};

TEST_CASE_METHOD(DumpFolder, "each compile gets a numbered folder of numbered files") {
  const passes::PassLog first = open_dump(path, "step");
  const passes::PassLog second = open_dump(path, "../a b");
  first.record("captured", "hir", "one");
  second.record("captured", "hir", "two");
  passes::PassLog(first).record("llvm", "ll", "three");
  CHECK(files() == Files{{"001-step/01-captured.hir", "one"},
                         {"001-step/02-llvm.ll", "three"},
                         {"002-.._a_b/01-captured.hir", "two"}});
}

TEST_CASE_METHOD(DumpFolder, "a dump has a report, to which the first calls add their times") {
  const auto program = compile(testing::hir("input x : f32[4]; output y = exp(x)"), open_dump(path, "step")).program;
  const auto report = [&] { return testing::contents_of(path + "/001-step/report.html"); };
  CHECK_THAT(report(), ContainsSubstring(R"("name":"assembly")") && !ContainsSubstring(R"("name":"times)"));

  std::array<float, 4> x = {};
  std::array<float, 4> y = {};
  const auto call = [&] { program->run(std::array<void*, 1>{x.data()}, std::array<void*, 1>{y.data()}, {}); };
  call();
  CHECK(y == std::array<float, 4>{1, 1, 1, 1});
  CHECK_THAT(report(), ContainsSubstring(R"("name":"times)"));
  fs::remove_all(path + "/001-step");
  CHECK_NOTHROW(call());
}

TEST_CASE_METHOD(DumpFolder, "HAGANE_DUMP stands in for the option") {
  setenv("HAGANE_DUMP", path.c_str(), 1);
  open_dump("", "variable").record("captured", "hir", "one");
  open_dump(path + "/chosen", "option").record("captured", "hir", "two");
  unsetenv("HAGANE_DUMP");
  CHECK_FALSE(open_dump("", "neither").enabled());
  CHECK(files() == Files{{"001-variable/01-captured.hir", "one"}, {"chosen/001-option/01-captured.hir", "two"}});
}

TEST_CASE_METHOD(DumpFolder, "a dump that cannot be written is an error that names the place") {
  const passes::PassLog log = open_dump(path, "step");
  fs::remove(path + "/001-step");
  CHECK_THROWS_WITH(log.record("llvm", "ll", "text"), ContainsSubstring("001-step/01-llvm.ll: No such file"));

  std::ofstream(path + "/file") << "text";
  CHECK_THROWS_AS(open_dump(path + "/file/below", "step"), Error);
}

}  // namespace
}  // namespace hagane::codegen
