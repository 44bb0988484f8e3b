#include "codegen/disk_cache.h"

#include "codegen/object_key.h"
#include "tests/catch.h"
#include "tests/support/temporary_folder.h"

namespace hagane::codegen {
namespace {

namespace fs = std::filesystem;
using testing::contents_of;
using testing::overwrite;
using testing::TemporaryFolder;

/// All of these fall into one shard.
Digest key(uint64_t number) { return {number, 0}; }

fs::path file_of(const DiskCache& cache, uint64_t number) {
  return cache.folder() / "kernels" / "00" / (to_string(key(number)) + ".kernel");
}

TEST_CASE("the disk cache gives back what was stored, and lets nobody else at it") {
  const TemporaryFolder folder;
  const DiskCache cache(folder / "made/on/demand");
  const std::string object("code\0and data", 13);
  CHECK_FALSE(cache.find(key(1)));
  cache.store(key(1), object);
  CHECK(DiskCache(cache.folder()).find(key(1)) == object);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder.path())) {
    CHECK((entry.status().permissions() & (fs::perms::group_all | fs::perms::others_all)) == fs::perms::none);
  }
}

TEST_CASE("a bad entry is a miss, and is mended by the next store") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path());
  cache.store(key(1), "first");
  cache.store(key(2), "other");
  const std::string sound = contents_of(file_of(cache, 1));

  std::vector<std::string> damaged = {sound + "x", contents_of(file_of(cache, 2))};
  for (size_t i = 0; i < sound.size(); ++i) {
    damaged.push_back(sound.substr(0, i));
    damaged.emplace_back(sound)[i] ^= 1;
  }
  for (const std::string& bytes : damaged) {
    overwrite(file_of(cache, 1), bytes);
    CHECK_FALSE(cache.find(key(1)));
  }

  overwrite(file_of(cache, 1), sound);
  fs::permissions(file_of(cache, 1), fs::perms::others_write, fs::perm_options::add);
  CHECK_FALSE(cache.find(key(1)));
  cache.store(key(1), "first");
  CHECK(cache.find(key(1)) == "first");
}

TEST_CASE("a full cache drops what has gone unused for longest") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path(), DiskCache::kShards * 3 * 4096);
  for (const int number : {1, 2, 3}) {
    cache.store(key(number), "code");
    fs::last_write_time(file_of(cache, number), fs::file_time_type::clock::now() - std::chrono::hours(10 - number));
  }
  CHECK(cache.find(key(1)));
  cache.store(key(4), "code");
  cache.store(key(5), std::string(20'000, 'x'));  // can never fit, and so displaces nothing
  for (const int number : {1, 2, 3, 4, 5}) CHECK(cache.find(key(number)).has_value() == (number != 2 && number != 5));
}

TEST_CASE("a folder that is unusable or open to others stores nothing, and is no error") {
  const TemporaryFolder folder;
  overwrite(folder / "file", "");
  fs::create_directories(folder / "open/kernels");
  fs::permissions(folder / "open/kernels", fs::perms::all);
  for (const char* name : {"file", "file/below", "open"}) {
    const DiskCache cache(folder / name);
    cache.store(key(1), "code");
    CHECK_FALSE(cache.find(key(1)));
    CHECK(cache.prepare());
    CHECK(cache.clear().entries == 0);
  }
}

TEST_CASE("clearing removes the cache's own files only") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path());
  for (uint64_t number = 0; number < 5; ++number) cache.store({1, number}, "code");
  overwrite(folder / "kernels/00/notes.kernel", "mine");
  CHECK(cache.usage().entries == 5);
  CHECK(cache.clear().entries == 5);
  CHECK(cache.usage().bytes == 0);
  CHECK(contents_of(folder / "kernels/00/notes.kernel") == "mine");
}

TEST_CASE("an object's key follows its code and not its source lines") {
  CHECK_FALSE(build_id().empty());
  const auto key_of = [](const ir::Literal& literal, int line) {
    return object_key({.instructions = {{.literal = literal, .origin = {"add", "model.cpp", line}}}});
  };
  CHECK(key_of({DType::Float32, 0.0}, 1) == key_of({DType::Float32, 0.0}, 2));
  CHECK(key_of({DType::Float32, 0.0}, 1) != key_of({DType::Float32, -0.0}, 1));
  CHECK(key_of({DType::Float32, 0.0}, 1) != key_of({DType::Int32, 0}, 1));
}

}  // namespace
}  // namespace hagane::codegen
