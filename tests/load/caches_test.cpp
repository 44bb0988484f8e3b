// Each process here is a child, so that it finds nothing but what is on disk.

#include <sys/resource.h>

#include <random>
#include <thread>

#include "codegen/tune/record_store.h"
#include "codegen/tune/tuning_file.h"
#include "tests/load/work.h"
#include "tests/support/temporary_folder.h"

namespace {

namespace fs = std::filesystem;
using hg::testing::TemporaryFolder;

constexpr int kFunctions = 6;

/// Tunes and runs the same few functions, starting at any of them.
pid_t start_process(
    const fs::path& cache, const std::string& tuning_file, int first = 0,
    const std::function<void()>& prepare = [] {}) {
  return fork_to([&] {
    setenv("HAGANE_CACHE_DIR", cache.c_str(), /*replace=*/1);
    std::ignore = std::freopen("/dev/null", "w", stderr);  // the tuner reports there
    prepare();
    const hg::CompileOptions options = {
        .mode = hg::Mode::MaxAutotune, .tuning_file = tuning_file, .tuning_seconds = 0.02};
    bool is_right = true;
    for (int i = 0; i < kFunctions; ++i)
      is_right &= compiles_rightly(4'000'000 + (first + i) % kFunctions, options, 1 << 17);
    return is_right;
  });
}

/// A write past that many bytes of a file stops there, and the next kills the process unless it ignores SIGXFSZ.
void limit_files_to(rlim_t bytes) {
  const rlimit size = {bytes, bytes};
  const rlimit no_core = {0, 0};
  setrlimit(RLIMIT_FSIZE, &size);
  setrlimit(RLIMIT_CORE, &no_core);
}

std::vector<fs::path> files_in(const fs::path& folder, std::string_view extension = "") {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file() && entry.path().string().ends_with(extension)) files.push_back(entry.path());
  }
  return files;
}

void for_all_in(const fs::path& folder, const std::function<void(const fs::path&)>& action) {
  action(folder);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) action(entry.path());
}

TEST_CASE("eight processes share a cache and a tuning file while some are killed in the middle of a write") {
  const TemporaryFolder folder;
  const std::string tuning_file = folder / "tuning.json";
  std::vector<pid_t> sound;
  std::vector<pid_t> cut_short;
  std::vector<pid_t> killed;
  for (int i = 0; i < 3; ++i) {
    cut_short.push_back(start_process(folder / "cache", tuning_file, i, [&] { limit_files_to(40 + 200 * i); }));
    sound.push_back(start_process(folder / "cache", tuning_file, 2 * i));
    if (i > 0) killed.push_back(start_process(folder / "cache", tuning_file, i));
  }
  for (const pid_t process : killed) {
    std::this_thread::sleep_for(std::chrono::milliseconds(150));
    kill(process, SIGKILL);
    status_of(process);
  }
  for (const pid_t process : cut_short) {
    const int status = status_of(process);
    CHECK((status == 0 || WTERMSIG(status) == SIGXFSZ));
  }
  for (const pid_t process : sound) CHECK(status_of(process) == 0);

  CHECK(hg::codegen::read_tuning_file(tuning_file).size() == kFunctions);
  const size_t kernels = files_in(folder / "cache", ".kernel").size();
  CHECK(kernels >= kFunctions);
  CHECK(status_of(start_process(folder / "cache", tuning_file)) == 0);
}

TEST_CASE("a process that is killed in the middle of a write leaves the files whole") {
  const TemporaryFolder folder;
  const fs::path tuning_file = folder / "tuning.json";
  hg::codegen::add_to_tuning_file(tuning_file, {});
  const std::string old = hg::testing::contents_of(tuning_file);
  const int status = status_of(start_process(folder / "cache", tuning_file, 0, [] { limit_files_to(100); }));
  CHECK(WTERMSIG(status) == SIGXFSZ);
  CHECK(hg::testing::contents_of(tuning_file) == old);
  CHECK(files_in(folder.path(), ".kernel").empty());
  CHECK(status_of(start_process(folder / "cache", tuning_file)) == 0);
}

TEST_CASE("a corrupt, read-only or full cache costs no answer") {
  const TemporaryFolder cache;
  std::function<void()> prepare = [] {};
  const auto fill = [&] {
    REQUIRE(status_of(start_process(cache.path(), "")) == 0);
    REQUIRE(files_in(cache.path()).size() > kFunctions);
  };

  SECTION("corrupt") {
    fill();
    std::mt19937 random(1);
    for (const fs::path& file : files_in(cache.path())) {
      std::string bytes = hg::testing::contents_of(file);
      bytes[random() % bytes.size()] ^= 4;
      if (file.extension() == ".json" || random() % 2 == 0) bytes.resize(bytes.size() / 2);
      hg::testing::overwrite(file, bytes);
    }
  }
  SECTION("read-only") {
    if (GENERATE(false, true)) fill();
    // Root may write anywhere, and the files of another user are not even read.
    static constexpr uid_t kNobody = 65534;
    for_all_in(cache.path(), [](const fs::path& path) {
      if (geteuid() == 0) std::ignore = chown(path.c_str(), kNobody, kNobody);
      fs::permissions(path, fs::perms(0222), fs::perm_options::remove);
    });
    prepare = [] {
      if (geteuid() == 0) std::ignore = setuid(kNobody);
    };
  }
  SECTION("full") {
    prepare = [] {
      std::signal(SIGXFSZ, SIG_IGN);
      limit_files_to(100);
    };
  }
  const std::vector<fs::path> before = files_in(cache.path(), ".tmp");
  CHECK(status_of(start_process(cache.path(), "", 0, prepare)) == 0);
  CHECK(files_in(cache.path(), ".tmp") == before);
  for_all_in(cache.path(), [](const fs::path& path) { fs::permissions(path, fs::perms::owner_all); });
}

TEST_CASE("a cache's damaged tuning file is replaced") {
  const TemporaryFolder cache;
  hg::testing::overwrite(cache / "tuning.json", "{");
  CHECK(status_of(start_process(cache.path(), "")) == 0);
  CHECK(hg::codegen::read_tuning_file(cache / "tuning.json").size() == kFunctions);
}

TEST_CASE("a cache's tuning file that a later release writes in the middle of a compile is no error, and stays") {
  const TemporaryFolder cache;
  const std::string later = R"({"format": "hagane-tuning", "version": 2})";
  const pid_t child = fork_to([&] {
    setenv("HAGANE_CACHE_DIR", cache.path().c_str(), /*replace=*/1);
    const hg::codegen::TuningRecord record = {"machine", "kernel", "summary"};
    hg::codegen::add_to_tuning_file(cache / "tuning.json", {&record, 1});
    hg::codegen::RecordStore store({.search = true});
    hg::testing::overwrite(cache / "tuning.json", later);
    const bool is_found = store.read("machine").at("kernel") == record;
    store.add({&record, 1});
    return is_found && store.whereabouts().starts_with("not kept");
  });
  CHECK(status_of(child) == 0);
  CHECK(hg::testing::contents_of(cache / "tuning.json") == later);
}

}  // namespace
