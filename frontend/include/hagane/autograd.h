#pragma once

namespace hagane {

/// Whether ops on this thread are recorded for `backward`.
bool is_grad_enabled();

/// Sets this thread's grad mode for as long as it lives.
class GradModeGuard {
 public:
  explicit GradModeGuard(bool enabled);
  ~GradModeGuard();
  GradModeGuard(const GradModeGuard&) = delete;
  GradModeGuard& operator=(const GradModeGuard&) = delete;

 private:
  bool previous_;
};

/// While it lives, results do not require grad, and leaves may be written in place.
class NoGradGuard : public GradModeGuard {
 public:
  NoGradGuard() : GradModeGuard(false) {}
};

}  // namespace hagane
