#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace hagane {

/// A C++ integer that compiled functions keep track of, such as a module's training flag. A function that read it is
/// compiled again when it has another value, and one that set it sets it at every call.
class Setting {
 public:
  /// `name` is what `explain()` calls it, and must be a string literal.
  explicit Setting(const char* name, int64_t value = 0);
  /// A copy is a setting of its own.
  Setting(const Setting& other);
  Setting& operator=(const Setting& other);
  ~Setting() = default;

  int64_t get() const;
  void set(int64_t value);

 private:
  const char* name_;
  std::shared_ptr<std::atomic<int64_t>> value_;
};

}  // namespace hagane
