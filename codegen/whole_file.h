// Files that are read in one go, and that appear whole or not at all.
#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

namespace hagane::codegen {

/// Closes a file descriptor, which may be the -1 of a failed `open`.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

/// Fills `bytes` from the file, and shortens it if the file ends first.
std::error_code read_into(const Descriptor& file, std::string& bytes);

enum class Durability : bool { Cached, Synced };

/// Writes under a temporary name that starts with `path`, and then renames. A failure leaves nothing behind.
std::error_code publish(const std::filesystem::path& path, std::string_view bytes, mode_t permissions,
                        Durability durability);

}  // namespace hagane::codegen
