#pragma once

#include <hagane/tensor.h>

#include <utility>

namespace hagane::detail {

/// While it lives, this thread's ops take other tensors for some of the handles that they are given. A module's code
/// can then compute with what its parameters stand for, and need not know.
class Substitution {
 public:
  Substitution() : outer_(std::exchange(innermost_, this)) {}
  virtual ~Substitution() { innermost_ = outer_; }
  Substitution(const Substitution&) = delete;
  Substitution& operator=(const Substitution&) = delete;

  /// While it lives, handles stand for themselves.
  class Pause {
   public:
    Pause() : paused_(std::exchange(innermost_, nullptr)) {}
    ~Pause() { innermost_ = paused_; }
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    Substitution* paused_;
  };

  static bool is_active() { return innermost_ != nullptr; }
  /// What to take for `tensor`, or null. It stays valid until the user's op after the next.
  static const Tensor* of(const TensorImpl& tensor);

 protected:
  /// It runs with no substitution in force.
  virtual const Tensor* find(const TensorImpl& tensor) = 0;

 private:
  static inline constinit thread_local Substitution* innermost_ = nullptr;
  Substitution* outer_;
};

}  // namespace hagane::detail
