#pragma once

#include <memory>
#include <span>
#include <vector>

#include "codegen/digest.h"
#include "codegen/lower/choices.h"
#include "codegen/tune/sample_data.h"
#include "passes/plan.h"

namespace hagane::codegen {

/// One schedule of a kernel, at the sizes that it is tuned for.
class Trial {
 public:
  /// One for each of the kernel's buffers.
  using Addresses = std::vector<void*>;

  virtual ~Trial() = default;

  /// Equal for schedules that give the same code. A change for another class of sizes cannot be measured, so it does
  /// not count.
  virtual std::vector<Digest> keys() const = 0;
  /// It comes before the two below, and any thread may call it.
  virtual void compile() = 0;
  /// Exactly once. A failed check is an Error.
  virtual void run(const Addresses& buffers) const = 0;
  /// The seconds that these launches take in a row. They may be run more than once.
  virtual double time(std::span<const Addresses> launches) const = 0;
};

/// All that tuning knows about a processor.
class Backend {
 public:
  /// The bounds of the budget if the user gives none.
  struct Seconds {
    double least;
    double most;
  };

  Backend(const passes::Plan& plan, std::span<const int64_t> symbols) : plan(plan), symbols(symbols) {}
  virtual ~Backend() = default;

  virtual Seconds default_budget() const = 0;
  /// Any thread may call it.
  virtual std::unique_ptr<Trial> lower(const passes::Launch& launch, Decider& decider) const = 0;

  /// What one kernel's buffers may take beside the user's tensors.
  virtual int64_t most_bytes() const = 0;
  virtual std::shared_ptr<std::byte> allocate(int64_t bytes) const = 0;
  /// As `fill_with_samples` does.
  virtual void fill(std::span<std::byte> memory, DType dtype, IntegerRange integers, uint64_t seed) const = 0;
  virtual std::vector<std::byte> read(std::span<const std::byte> memory) const = 0;

  const passes::Plan& plan;
  const std::span<const int64_t> symbols;
};

}  // namespace hagane::codegen
