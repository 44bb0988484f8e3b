#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace stand_in {

/// A block's shared memory, which remembers who has touched each byte since the last barrier. Two threads race if both
/// have and one wrote, whichever ran first. The exception is that several may store the same value.
class SharedMemory {
 public:
  static constexpr int kCapacity = 227 << 10;

  static std::byte* data();

  explicit SharedMemory(int bytes) : history_(bytes) {}

  void start_block();
  void pass_barrier() { ++phase_; }

  void check_bounds(int64_t offset, int64_t bytes) const;
  void note_read(int thread, int64_t offset, int64_t bytes);
  /// Before the bytes change.
  void note_write(int thread, int64_t offset, int64_t bytes);
  /// Once they have, and before another thread runs.
  void check_overwrites();
  /// No thread may touch the target of an asynchronous copy.
  void set_in_flight(int64_t offset, int64_t bytes, bool in_flight);

 private:
  static constexpr int16_t kSeveral = -1;

  struct Touch {
    uint32_t phase = 0;
    int16_t thread = 0;
  };
  struct History {
    Touch read;
    Touch write;
    bool in_flight = false;
  };
  struct Overwrite {
    int64_t offset;
    std::byte before;
    int thread;
  };

  bool by_another(Touch touch, int thread) const { return touch.phase == phase_ && touch.thread != thread; }
  void note(Touch& touch, int thread) const;

  std::vector<History> history_;
  std::vector<Overwrite> overwrites_;
  uint32_t phase_ = 0;
};

}  // namespace stand_in
