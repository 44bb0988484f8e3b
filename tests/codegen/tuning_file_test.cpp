#include "codegen/tune/tuning_file.h"

#include <thread>

#include "tests/catch.h"
#include "tests/support/temporary_folder.h"

namespace hagane::codegen {
namespace {

using testing::contents_of;
using testing::overwrite;
using testing::TemporaryFolder;

const std::filesystem::path fixture = "tests/codegen/tuning_version1.json";

void add(const std::filesystem::path& path, const TuningRecord& record, size_t limit = SIZE_MAX) {
  add_to_tuning_file(path, {&record, 1}, limit);
}

TEST_CASE("a tuning file of version 1 is read, and written back as it was") {
  const std::vector<TuningRecord> records = read_tuning_file(fixture);
  REQUIRE(records.size() == 2);
  CHECK(records[0].choices == Choices{{"depth_block", 256}, {"unroll", 2}});
  CHECK(records[0].complete);
  CHECK(records[1].budget == 0.5);

  const TemporaryFolder folder;
  add_to_tuning_file(folder / "new/copy.json", records);
  CHECK(contents_of(folder / "new/copy.json") == contents_of(fixture));
}

TEST_CASE("a record replaces only the one for its kernel and its machine") {
  const TemporaryFolder folder;
  const TuningRecord here{"here", "k", "", {{"a", 1}}};
  const TuningRecord there{"there", "k", "", {{"a", 2}}};
  const TuningRecord newer{"here", "k", "", {{"a", 3}}};
  for (const TuningRecord& record : {here, there, newer}) add(folder / "file", record);
  CHECK(read_tuning_file(folder / "file") == std::vector{there, newer});
  add(folder / "file", there, 1);
  CHECK(read_tuning_file(folder / "file") == std::vector{there});
}

TEST_CASE("writers that share a tuning file lose nothing of each other's") {
  const TemporaryFolder folder;
  {
    std::vector<std::jthread> writers;
    for (const char* machine : {"a", "b", "c"}) {
      writers.emplace_back([&folder, machine] {
        for (const char* kernel : {"1", "2", "3", "4"}) add(folder / "file", {machine, kernel});
      });
    }
  }
  CHECK(read_tuning_file(folder / "file").size() == 12);
}

TEST_CASE("a damaged tuning file is refused with the cause, and left as it is") {
  const std::string sound = contents_of(fixture);
  const auto with = [&](std::string_view old_text, std::string_view new_text) {
    return std::string(sound).replace(sound.find(old_text), old_text.size(), new_text);
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {sound.substr(0, 100), "it is not valid JSON"},
      {"[1, 2]", "it is some other JSON"},
      {with("\"version\": 1", "\"version\": 2"), "it is of version 2, and this release reads version 1"},
      {with("\"records\"", "\"others\""), "it needs \"records\" to be an array"},
      {with("\"unroll\": 2", "\"unroll\": 2.5"), "record 1 needs \"choices\" to be an object of integers"},
      {with("0.5", "-1"), "record 2 needs \"budget\" to be a number of seconds"},
      {with("0.5", "1e999"), "a number in it is too large"},
      {with("[\n", "[7,\n"), "record 1 needs \"machine\" to be a string"}};
  const TemporaryFolder folder;
  for (const auto& [text, cause] : cases) {
    overwrite(folder / "bad.json", text);
    CHECK_THROWS_WITH(add(folder / "bad.json", {}), ContainsSubstring("bad.json: " + cause));
    CHECK(contents_of(folder / "bad.json") == text);
  }
  CHECK_THROWS_WITH(read_tuning_file(folder.path()), ContainsSubstring("it is not a regular file"));
}

}  // namespace
}  // namespace hagane::codegen
