#pragma once

#include <vector>

#include "codegen/tune/input_pool.h"

namespace hagane::codegen {

/// What a search asks about the code of one kernel.
class Judge {
 public:
  virtual ~Judge() = default;

  /// One measurement of the seconds that a launch takes.
  virtual double time(const Trial& code) = 0;
  /// Whether it computes what the heuristic's code does.
  virtual bool is_right(const Trial& code) = 0;
};

/// Runs one launch of a program by itself, at the real sizes, on memory of its own. What the program's earlier kernels
/// would have left in the caches is warm, and the program's inputs are as cold as the pool makes them.
class Workbench final : public Judge {
 public:
  /// It is an Error if the buffers are too large, or if no sample data gets through the kernel's checks.
  Workbench(const passes::Launch& launch, const Backend& backend, const Trial& heuristic, InputPool& pool);

  double time(const Trial& code) override;
  bool is_right(const Trial& code) override;

 private:
  struct Buffer {
    DType dtype;
    int64_t lead_bytes;  // before element 0
    int64_t bytes;       // with those
    int alias;           // the first buffer that the program puts at the same address
    bool is_written;
    bool is_pooled = false;
    std::shared_ptr<std::byte> memory;

    std::span<std::byte> contents() const { return {memory.get(), static_cast<size_t>(bytes)}; }
  };

  enum class Aliasing : bool { None, AsPlanned };

  void describe_buffers(const passes::Launch& launch);
  void allocate_buffers();
  void choose_integers(const ir::Kernel& kernel);
  void fill(size_t buffer) const;
  Trial::Addresses next_addresses(Aliasing aliasing);
  /// Gives the seconds for each of so many launches in a row.
  double time(const Trial& code, int launches);
  void run_from_start(const Trial& code);

  const Backend& backend_;
  const Trial& heuristic_;
  InputPool& pool_;
  double least_tolerance_ = 0;
  std::vector<Buffer> buffers_;
  IntegerRange integers_;
  int launches_per_sample_ = 1;
  std::vector<std::vector<std::byte>> expected_;  // for each buffer, once it is needed
};

}  // namespace hagane::codegen
