#include "passes/collectives.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "ir/collective.h"
#include "passes/fusion/call_kernel.h"

namespace hagane::passes {
namespace {

using ir::Collective;
using ir::Kernel;
using Kind = Collective::Kind;

/// Nothing hides the last bucket, so it is the smallest. Each one before it may be twice as large as the next.
constexpr int64_t kLastBucketBytes = 512 << 10;

bool is_collective(const FusedKernel& fused) { return fused.kernel.callee && is_collective(*fused.kernel.callee); }

/// The loads of a call's operands lead its body.
ir::Instruction& token_load(Kernel& kernel) { return kernel.body.at(kernel.callee->operand_types().size() - 1); }

/// Buffers, with the types that a call sees them in.
struct Ports {
  std::vector<int> buffers;
  std::vector<ir::TensorType> types;

  void add(int buffer, const ir::TensorType& type = {DType::Int64, {}}) {
    buffers.push_back(buffer);
    types.push_back(type);
  }
  void add(const Ports& others) {
    for (size_t i = 0; i < others.buffers.size(); ++i) add(others.buffers[i], others.types[i]);
  }
};

/// One collective, or several that go as one.
struct Bucket {
  Collective collective;
  bool on_gpu;
  ir::Origin origin;
  int place;  // among the kernels, of the last member
  Ports operands = {};
  Ports results = {};
  Ports tokens = {};  // that the members give
  int64_t bytes = 0;

  bool is_of_one_sort_with(const Bucket& other) const {
    Collective untagged = other.collective;
    untagged.tags = collective.tags;
    return untagged == collective && other.on_gpu == on_gpu;
  }

  void append(const Bucket& later) {
    std::ranges::copy(later.collective.tags, std::back_inserter(collective.tags));
    place = later.place;
    operands.add(later.operands);
    results.add(later.results);
    tokens.add(later.tokens);
    bytes += later.bytes;
  }
};

Bucket bucket_of(const KernelGraph& graph, int id) {
  const Kernel& kernel = graph.kernels[id].kernel;
  const ir::Callee& callee = *kernel.callee;
  const ir::Origin& origin = std::ranges::find(kernel.body, true, &ir::Instruction::fallible)->origin;
  Bucket bucket = {collective_of(callee.numbers, origin), callee.kind == ir::Callee::Kind::ExternalCuda, origin, id};
  const std::vector<ir::TensorType> operands = callee.operand_types();
  const std::vector<ir::TensorType> results = callee.result_types();
  const size_t count = bucket.collective.tags.size();
  if (operands.size() != count + 1 || results.size() != count + 1)
    fail(origin, "a collective takes and gives a tensor for each tag, and a token");

  const auto as_called = [&](ir::TensorType type) {
    for (ir::Expr& size : type.shape)
      size = substitute(size, [&](const ir::Atom& leaf) { return kernel.callee_sizes[leaf.id]; });
    return type;
  };
  for (size_t i = 0; i < count; ++i) {
    bucket.operands.add(kernel.body[i].buffer, as_called(operands[i]));
    bucket.results.add(kernel.stores[i].buffer, as_called(results[i]));
    bucket.bytes += std::max(graph.estimate(byte_count(bucket.operands.types.back())),
                             graph.estimate(byte_count(bucket.results.types.back())));
  }
  bucket.tokens.add(kernel.stores.back().buffer, results.back());
  return bucket;
}

/// Stretches of collectives of one sort, none of which needs a result of another.
std::vector<std::vector<Bucket>> independent_runs(const KernelGraph& graph) {
  std::vector<std::vector<Bucket>> runs;
  std::vector<size_t> runs_needed(graph.buffers.size());  // how many of the leading ones each buffer waits for
  for (int id = 0; id < std::ssize(graph.kernels); ++id) {
    const Kernel& kernel = graph.kernels[id].kernel;
    std::optional<Bucket> member;
    if (is_collective(graph.kernels[id])) member = bucket_of(graph, id);
    size_t needed = 0;
    for (const int buffer : member ? member->operands.buffers : graph.reads(kernel))
      needed = std::max(needed, runs_needed[buffer]);
    if (member) {
      if (needed == runs.size() || !member->is_of_one_sort_with(runs.back().front())) runs.emplace_back();
      runs.back().push_back(std::move(*member));
      needed = runs.size();
    }
    for (const ir::Store& store : kernel.stores) runs_needed[store.buffer] = needed;
  }
  return runs;
}

std::vector<Bucket> form_buckets(const KernelGraph& graph) {
  std::vector<Bucket> buckets;
  for (const std::vector<Bucket>& run : independent_runs(graph)) {
    const int64_t largest = run.front().collective.bucket_bytes;
    std::vector<bool> is_first(run.size());
    int64_t limit = std::min(kLastBucketBytes, largest);
    int64_t bytes = 0;
    for (size_t i = run.size(); i-- > 0;) {
      bytes += run[i].bytes;
      is_first[i] = i == 0 || largest == 0 || bytes + run[i - 1].bytes > limit;
      if (!is_first[i]) continue;
      bytes = 0;
      limit += std::min(limit, largest - limit);
    }
    for (size_t i = 0; i < run.size(); ++i) {
      if (is_first[i]) {
        buckets.push_back(run[i]);
      } else {
        buckets.back().append(run[i]);
      }
    }
  }
  return buckets;
}

FusedKernel half_of(const Bucket& bucket, std::string_view function, const Ports& operands, const Ports& results,
                    KernelGraph& graph) {
  ir::CollectiveSignature signature = {{}, operands.types, results.types, bucket.on_gpu};
  for (const int64_t hint : graph.hints)
    signature.symbols.push_back({fmt::format("s{}", signature.symbols.size()), hint});
  const ir::Attributes attributes = collective_call(function, bucket.collective, signature, bucket.origin);
  const size_t buffers = graph.buffers.size();
  Kernel kernel = call_kernel({ir::Op::Invoke, {}, attributes, {}, bucket.origin}, operands.buffers, graph);
  graph.buffers.resize(buffers);
  for (size_t i = 0; i < kernel.stores.size(); ++i) kernel.stores[i].buffer = results.buffers[i];
  return {std::move(kernel)};
}

/// A bucket's two kernels, by their places.
struct Transfer {
  Collective collective;
  int start;
  int wait;
};

/// Puts a start and a wait in the place of each bucket's last member. Readers of the others may now come too early.
std::vector<Transfer> split(const std::vector<Bucket>& buckets, KernelGraph& graph) {
  std::vector<Transfer> transfers;
  std::vector<FusedKernel> kernels;
  int ticket = token_load(std::ranges::find_if(graph.kernels, is_collective)->kernel).buffer;
  for (int id = 0; id < std::ssize(graph.kernels); ++id) {
    if (!is_collective(graph.kernels[id])) {
      kernels.push_back(std::move(graph.kernels[id]));
      continue;
    }
    const Bucket& bucket = buckets[transfers.size()];
    if (bucket.place != id) continue;
    Ports operands = bucket.operands;
    operands.add(ticket);
    Ports between;
    between.add(ticket = graph.add_buffer({.dtype = DType::Int64, .elements = 1}));
    Ports results = bucket.results;
    results.add(bucket.tokens);
    // To write an input, the wait would be held back behind all that can fail.
    for (const int token : bucket.tokens.buffers) graph.buffers[token].updates = -1;

    const int start = static_cast<int>(kernels.size());
    transfers.push_back({bucket.collective, start, start + 1});
    kernels.push_back(half_of(bucket, ir::kStartCollective, operands, between, graph));
    kernels.push_back(half_of(bucket, ir::kWaitForCollective, between, results, graph));
  }
  graph.kernels = std::move(kernels);
  return transfers;
}

/// Keeps the order of the kernels, except for starts and waits, and for the maps that only serve those.
class Scheduler {
 public:
  Scheduler(KernelGraph& graph, std::vector<Transfer> transfers)
      : graph_(graph), transfers_(std::move(transfers)), tasks_(graph.kernels.size()) {
    std::vector<int> writers(graph.buffers.size(), -1);
    for (int id = 0; id < std::ssize(tasks_); ++id) {
      for (const ir::Store& store : graph.kernels[id].kernel.stores) writers[store.buffer] = id;
    }
    for (int id = 0; id < std::ssize(tasks_); ++id) {
      for (const int buffer : graph.reads(graph.kernels[id].kernel)) {
        if (writers[buffer] >= 0) order(writers[buffer], id);
      }
    }
    find_helpers();
    bound_memory();
    for (int id = 0; id < std::ssize(tasks_); ++id) {
      if (tasks_[id].feeds_start && tasks_[id].sources.empty()) make_ready(id);
    }
  }

  void run() {
    start_what_is_ready();
    for (int id = 0; id < std::ssize(tasks_); ++id) {
      if (!tasks_[id].follows_wait) emit(id);
    }
    for (int id = 0; id < std::ssize(tasks_); ++id) emit(id);
    graph_.kernels = std::move(ordered_);
  }

 private:
  struct Task {
    std::vector<int> sources;
    std::vector<int> readers;
    bool feeds_start = false;   // it is a start, or a map that only such read
    bool follows_wait = false;  // it is a wait, or a map that reads only such and inputs
    int forced_wait = -1;       // that this start brings forward
    size_t ready_sources = 0;
    bool is_ready = false;  // it is emitted, or feeds a start and has only ready sources
    bool is_emitted = false;
  };

  void order(int source, int reader) {
    tasks_[reader].sources.push_back(source);
    tasks_[source].readers.push_back(reader);
  }

  void find_helpers() {
    for (const Transfer& transfer : transfers_)
      tasks_[transfer.start].feeds_start = tasks_[transfer.wait].follows_wait = true;
    const auto spread = [&](int id, bool Task::* flag, const std::vector<int>& neighbours) {
      if (graph_.kernels[id].kernel.kind == Kernel::Kind::Map && !neighbours.empty())
        tasks_[id].*flag = std::ranges::all_of(neighbours, [&](int other) { return tasks_[other].*flag; });
    };
    const int count = static_cast<int>(tasks_.size());
    for (int id = 0; id < count; ++id) spread(id, &Task::follows_wait, tasks_[id].sources);
    for (int id = count - 1; id >= 0; --id) spread(id, &Task::feeds_start, tasks_[id].readers);
  }

  void bound_memory() {
    int last_gather = -1;
    std::vector<int> scatters;
    for (const auto& [collective, start, wait] : transfers_) {
      if (collective.kind == Kind::AllGather) {
        if (last_gather >= 0) order(last_gather, start);
        last_gather = wait;
      } else if (collective.kind == Kind::ReduceScatter) {
        if (scatters.size() >= 2) tasks_[start].forced_wait = scatters.end()[-2];
        scatters.push_back(wait);
      }
    }
  }

  void make_ready(int id) {
    for (std::vector<int> pending = {id}; !pending.empty();) {
      Task& task = tasks_[pending.back()];
      pending.pop_back();
      if (std::exchange(task.is_ready, true)) continue;
      for (const int reader : task.readers) {
        Task& next = tasks_[reader];
        if (++next.ready_sources == next.sources.size() && next.feeds_start) pending.push_back(reader);
      }
    }
  }

  void start_what_is_ready() {
    for (; next_ < transfers_.size(); ++next_) {
      const Transfer& transfer = transfers_[next_];
      if (!tasks_[transfer.start].is_emitted && (!transfer.collective.overlaps || !tasks_[transfer.start].is_ready))
        return;
      emit(transfer.start, /*starts_others=*/false);
    }
  }

  /// With its sources first.
  void emit(int id, bool starts_others = true) {
    struct Visit {
      int id;
      bool starts_others;
      size_t sources_seen = 0;
    };
    for (std::vector<Visit> path = {{id, starts_others}}; !path.empty();) {
      Visit& visit = path.back();
      Task& task = tasks_[visit.id];
      if (task.is_emitted) {
        path.pop_back();
      } else if (visit.sources_seen < task.sources.size()) {
        path.push_back({task.sources[visit.sources_seen++], visit.starts_others});
      } else if (task.forced_wait >= 0 && !tasks_[task.forced_wait].is_emitted) {
        path.push_back({task.forced_wait, false});
      } else {
        task.is_emitted = true;
        ordered_.push_back(std::move(graph_.kernels[visit.id]));
        make_ready(visit.id);
        if (visit.starts_others) start_what_is_ready();
      }
    }
  }

  KernelGraph& graph_;
  std::vector<Transfer> transfers_;
  std::vector<Task> tasks_;
  size_t next_ = 0;  // the transfers before this one have started
  std::vector<FusedKernel> ordered_;
};

}  // namespace

void chain_collectives(KernelGraph& graph) {
  int token = -1;
  for (FusedKernel& fused : graph.kernels) {
    if (!is_collective(fused)) continue;
    if (token >= 0) token_load(fused.kernel).buffer = token;
    token = fused.kernel.stores.back().buffer;
  }
  if (token >= 0) drop_unread_kernels(graph);
}

void overlap_collectives(KernelGraph& graph) {
  const std::vector<Bucket> buckets = form_buckets(graph);
  if (!buckets.empty()) Scheduler(graph, split(buckets, graph)).run();
}

}  // namespace hagane::passes
