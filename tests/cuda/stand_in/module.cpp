#include "tests/cuda/stand_in/module.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <sstream>

#include "tests/cuda/stand_in/failure.h"

namespace stand_in {
namespace {

namespace fs = std::filesystem;
using Command = std::vector<std::string>;

constexpr std::string_view kImageTitle = "// stand-in cubin for sm_";

/// ThreadSanitizer's instrumentation calls a function before each access to memory; accesses.cpp supplies those. Casts
/// of floats saturate, as they do in PTX, and the unwinding tables let a Failure pass through a kernel.
Command compiler() {
  return {STAND_IN_COMPILER,
          "-c",
          "-std=c++17",
          "-O1",
          "-w",
          "-fPIC",
          "-fvisibility=hidden",
          "-fno-exceptions",
          "-fasynchronous-unwind-tables",
          "-ffp-contract=off",
          "-fno-math-errno",
          "-fno-strict-aliasing",
          "-fno-strict-float-cast-overflow",
          "-fwrapv",
          "-fsanitize=thread",
          "-fno-sanitize-thread-func-entry-exit"};
}

fs::path cache_folder() {
  const char* const cache = std::getenv("XDG_CACHE_HOME");
  const char* const home = std::getenv("HOME");
  const fs::path root = cache != nullptr  ? cache
                        : home != nullptr ? fs::path(home) / ".cache"
                                          : fs::temp_directory_path();
  return root / "hagane-dev/stand-in";
}

std::string path_of_this_library() {
  Dl_info info;
  dladdr(reinterpret_cast<void*>(&path_of_this_library), &info);
  return info.dli_fname;
}

void run(Command command, const Command& more, const std::string& log) {
  command.insert(command.end(), more.begin(), more.end());
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail(Status::NotFound, "cannot run {}: {}", command[0], std::strerror(error));

  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (status == 0) return;
  std::ostringstream messages;
  messages << std::ifstream(log).rdbuf();
  fail(Status::InvalidImage, "{} failed:\n{}", command[0], messages.str());
}

/// A new folder, which goes with all that is in it.
struct Workshop {
  explicit Workshop(const fs::path& parent) : path(parent / "building-XXXXXX") {
    fs::create_directories(parent);
    if (mkdtemp(path.data()) == nullptr) fail(Status::NotFound, "cannot make {}", path);
  }
  ~Workshop() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  std::string path;
};

/// Says whether the file is there, and marks it as used.
bool touch(const fs::path& path) { return utimensat(AT_FDCWD, path.c_str(), nullptr, 0) == 0; }

void remove_unused(const fs::path& folder) {
  constexpr std::chrono::days kLongestUnused(30);
  const auto oldest = fs::file_time_type::clock::now() - kLongestUnused;
  std::error_code error;  // other processes may be at it too
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.last_write_time(error) < oldest) fs::remove_all(entry, error);
  }
}

fs::path shared_object_for(std::string_view cuda, int architecture) {
  const std::string source = fmt::format("// {}\n{}", fmt::join(compiler(), " "), host_source(cuda, architecture));
  const XXH128_hash_t hash = XXH3_128bits(source.data(), source.size());
  fs::path path = cache_folder() / fmt::format("{:016x}{:016x}.so", hash.high64, hash.low64);
  if (touch(path)) return path;

  static std::once_flag pruned;
  std::call_once(pruned, remove_unused, path.parent_path());
  const Workshop workshop(path.parent_path());
  const std::string stem = workshop.path + "/kernel";
  std::ofstream(stem + ".cpp") << source;
  run(compiler(), {stem + ".cpp", "-o", stem + ".o"}, stem + ".log");
  run({"ld", "-shared", "-s", "--eh-frame-hdr", "-z", "noseparate-code"},
      {stem + ".o", path_of_this_library(), "-o", stem + ".so"}, stem + ".log");
  fs::rename(stem + ".so", path);
  return path;
}

}  // namespace

std::string compile(const std::string& cuda, int architecture) {
  shared_object_for(cuda, architecture);
  return fmt::format("{}{}\n{}", kImageTitle, architecture, cuda);
}

Module::Module(const char* image, int architecture) {
  require(std::strncmp(image, kImageTitle.data(), kImageTitle.size()) == 0, Status::InvalidImage,
          "the cubin is not from the stand-in for NVRTC");
  char* end = nullptr;
  const long built_for = std::strtol(image + kImageTitle.size(), &end, 10);
  if (built_for / 10 != architecture / 10 || built_for > architecture)
    fail(Status::NoBinaryForGpu, "a cubin for sm_{} does not run on sm_{}", built_for, architecture);

  const std::string_view cuda = end + 1;
  library_ = dlopen(shared_object_for(cuda, built_for).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library_ == nullptr) fail(Status::InvalidImage, "{}", dlerror());
  const auto* const bounds = static_cast<const std::byte* const*>(dlsym(library_, "stand_in_image"));
  for (const KernelDeclaration& kernel : kernels_of(cuda)) {
    void* const enter = dlsym(library_, ("enter_" + kernel.name).c_str());
    kernels.push_back({kernel, reinterpret_cast<decltype(Kernel::enter)>(enter), {bounds[0], bounds[1]}});
  }
}

Module::~Module() { dlclose(library_); }

}  // namespace stand_in
