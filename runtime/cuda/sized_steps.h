#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/call.h"
#include "runtime/cuda/matmul_call.h"
#include "runtime/cuda/step.h"

namespace hagane::runtime::cuda {

/// A step with its code on a device.
struct LoadedStep {
  LoadedStep(const Device& device, const Step& source);

  const Step& step;
  std::shared_ptr<LoadedModule> module;
  FunctionHandle function = nullptr;
  void* status = nullptr;
  int64_t site = 0;
};

/// The steps that have work at some values of the symbols, with every size evaluated and held against the device's
/// limits. All that is left for a call is to look up addresses.
class SizedSteps {
 public:
  /// Where the buffers of a call are. All are aligned.
  struct Addresses {
    std::span<void* const> inputs;
    std::span<void* const> outputs;
    std::byte* arena;
    std::byte* workspace;  // of cuBLASLt
  };

  SizedSteps(const Device& device, std::span<const LoadedStep> steps, std::span<const ir::Expr> arena_offsets,
             std::span<const int64_t> symbols);

  std::span<const int64_t> symbols() const { return symbols_; }
  int64_t launches() const { return launches_; }
  /// Whether the host has a part in it, which a CUDA graph would not repeat.
  bool needs_host() const { return needs_host_; }

  /// The device's context is current. `after` is called for each step that has been queued.
  void enqueue(const Addresses& addresses, StreamHandle stream,
               const std::function<void(const Step&)>& after = {}) const;

 private:
  struct Sized {
    const LoadedStep* loaded;
    unsigned blocks = 0;
    unsigned shared_bytes = 0;
    int64_t rounds = 1;
    std::vector<int64_t> first_blocks = {};  // of the members of a bundle
    std::optional<MatmulCall> matmul = {};
    const Invocation* invocation = nullptr;
  };

  void add(const LoadedStep& loaded, const Launch& launch);
  std::byte* address(const Addresses& addresses, const Step& step, int buffer) const;
  void launch(const Sized& sized, const Addresses& addresses, std::span<int64_t> values, void** parameters,
              StreamHandle stream) const;
  void multiply(const Sized& sized, const Addresses& addresses, StreamHandle stream) const;

  const Device& device_;
  std::vector<int64_t> symbols_;
  bool starts_early_;
  std::vector<int64_t> arena_offsets_;
  std::vector<Sized> steps_;
  size_t max_parameters_ = 1;  // in words
  int64_t launches_ = 0;
  bool needs_host_ = false;
};

}  // namespace hagane::runtime::cuda
