// Offloading from the CPU. The system writes a file's pages out, and reads them ahead, in the background.

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <utility>

#include "ir/forks.h"
#include "runtime/offload.h"

namespace hagane::runtime {
namespace {

/// Values share a file until it is this long, so that a model takes few descriptors.
constexpr int64_t kFileBytes = int64_t{1} << 30;
constexpr int64_t kBlockBytes = 4096;

/// A file without a name.
struct SwapFile {
  SwapFile(std::string in_folder, const ir::Origin& origin) : folder(std::move(in_folder)) {
    std::string path = folder + "/hagane-offload-XXXXXX";
    descriptor = ::mkostemp(path.data(), O_CLOEXEC);
    if (descriptor < 0) report("create", origin);
    ::unlink(path.c_str());
  }
  ~SwapFile() { ::close(descriptor); }
  SwapFile(const SwapFile&) = delete;
  SwapFile& operator=(const SwapFile&) = delete;

  [[noreturn]] void report(std::string_view action, const ir::Origin& origin) const {
    fail(origin, "cannot {} the file for offloaded values in {}: {}", action, folder,
         std::generic_category().message(errno));
  }

  std::string folder;
  int descriptor = -1;
  pid_t process = ::getpid();
  int64_t end = 0;
};

struct Files {
  ir::ForkSafeMutex<> mutex;
  std::string folder;
  std::weak_ptr<SwapFile> current;
};

Files& files() { return ir::process_wide<Files>(); }

std::string usual_folder() {
  const char* named = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): nothing here sets variables
  return named != nullptr && *named != '\0' ? named : "/var/tmp";
}

class FileStash : public Stash {
 public:
  FileStash(int64_t bytes, const ir::Origin& origin) : Stash(bytes) {
    const std::scoped_lock lock(files().mutex);
    file_ = files().current.lock();
    if (!file_ || file_->end >= kFileBytes || file_->process != ::getpid()) {
      file_ = std::make_shared<SwapFile>(files().folder.empty() ? usual_folder() : files().folder, origin);
      files().current = file_;
    }
    offset_ = std::exchange(file_->end, file_->end + room());
  }
  ~FileStash() override {
    if (file_.use_count() > 1 && file_->process == ::getpid())
      ::fallocate(file_->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset_, room());
  }
  FileStash(const FileStash&) = delete;
  FileStash& operator=(const FileStash&) = delete;

  void write(const void* data, const ir::Origin& origin) const {
    transfer(::pwrite, static_cast<const char*>(data), "write", origin);
  }
  void prefetch() override { ::posix_fadvise(file_->descriptor, offset_, bytes, POSIX_FADV_WILLNEED); }
  void load(void* destination, const ir::Origin& origin) override {
    transfer(::pread, static_cast<char*>(destination), "read", origin);
  }

 private:
  int64_t room() const { return (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes; }

  void transfer(const auto& move, auto* memory, std::string_view action, const ir::Origin& origin) const {
    for (int64_t done = 0; done < bytes;) {
      const ssize_t moved = move(file_->descriptor, memory + done, bytes - done, offset_ + done);
      if (moved == 0) errno = EIO;
      if (moved <= 0 && errno != EINTR) file_->report(action, origin);
      if (moved > 0) done += moved;
    }
  }

  std::shared_ptr<SwapFile> file_;
  int64_t offset_ = 0;
};

}  // namespace

void set_offload_folder(const std::string& path) {
  const std::scoped_lock lock(files().mutex);
  files().folder = path;
  files().current.reset();
}

std::shared_ptr<Stash> stash_in_file(const void* data, int64_t bytes, const ir::Origin& origin) {
  auto stash = std::make_shared<FileStash>(bytes, origin);
  stash->write(data, origin);
  return stash;
}

}  // namespace hagane::runtime
