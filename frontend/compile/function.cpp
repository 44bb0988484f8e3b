// A compiled function: its entries, and the choice between running one, tracing again and running lazily.

#include <unistd.h>

#include <chrono>
#include <mutex>

#include "codegen/verify/verify.h"
#include "frontend/compile/entry.h"
#include "frontend/compile/of_this_thread.h"
#include "frontend/compile/retrace.h"
#include "frontend/core/compile_site.h"
#include "frontend/core/odd_sizes.h"
#include "frontend/core/substitution.h"
#include "ir/forks.h"
#include "runtime/thread_pool.h"

namespace hagane::detail {
namespace {

Items run_uncompiled(const Call& call, const Location& site) {
  const ScopedValue blamed(compile_site, &site);
  Items arguments;
  for (const Argument& argument : call.arguments) {
    std::visit(
        [&]<class T>(const T& leaf) {
          if constexpr (std::is_pointer_v<T>) {
            arguments.emplace_back(std::in_place_type<std::remove_cvref_t<decltype(*leaf)>>, *leaf);
          } else {
            arguments.emplace_back(std::in_place_type<T>, leaf);
          }
        },
        argument.value);
  }
  Items results;
  call.body.run(call.body.callable, arguments, results);
  return results;
}

bool has_wrapped_argument(const Call& call) {
  return std::ranges::any_of(call.arguments, [](const Argument& argument) {
    const auto* tensor = std::get_if<const Tensor*>(&argument.value);
    return tensor != nullptr && Access::impl(**tensor) && Access::impl(**tensor)->handler;
  });
}

/// Takes back what a trace has set. The call sets it again.
void restore_settings(const Guards& guards) {
  for (const SettingUse& use : guards.settings) {
    if (use.written) *use.cell = use.initial;
  }
}

CompileOptions completed(CompileOptions options) {
  options.fullgraph |= options.memory_budget.has_value();  // lazy code keeps no budget
  return options;
}

/// The user's code runs under it, which a fork cannot wait for. So a child starts with a new one, and what it guards
/// changes only within sections. After a graph break, a function may call itself.
class TraceLock {
 public:
  void lock() {
    if (const std::scoped_lock checking(check_); std::exchange(process_, getpid()) != getpid())
      std::construct_at(&mutex_);
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  ir::ForkSafeMutex<> check_;
  pid_t process_ = getpid();
  std::recursive_mutex mutex_;
};

}  // namespace

class Function {
 public:
  Function(CompileOptions options, Location where) : options_(completed(std::move(options))), where_(where) {
    if (options_.max_recompiles < 0) ir::fail(origin(), "max_recompiles cannot be {}", options_.max_recompiles);
    if (options_.memory_budget.value_or(0) < 0)
      ir::fail(origin(), "memory_budget cannot be {}", *options_.memory_budget);
    codegen::check_tuning(tuning(), origin());
  }

  Items call(const Call& call) {
    if (Trace* outer = context().trace) {
      const ScopedValue strict(outer->fullgraph, outer->fullgraph || options_.fullgraph);
      return run_uncompiled(call, where_);
    }
    if (context().in_kernel) ir::fail(origin(), "the kernel of an opaque op cannot call a compiled function");
    if (context().enclosure != nullptr || context().modes != nullptr) return run_uncompiled(call, where_);
    if (context().keeper != nullptr) return run_uncompiled(call, where_);  // what a program saves is fixed
    if (Substitution::is_active()) return run_uncompiled(call, where_);    // and so is what it has captured
    if (has_wrapped_argument(call)) {
      if (options_.fullgraph) ir::fail(origin(), "graph break under fullgraph: an argument is wrapped");
      return run_uncompiled(call, where_);
    }
    const runtime::HotWorkers hot(options_.mode == Mode::ReduceOverhead);
    auto& binding = of_this_thread<Binding>();
    const Entry* entry = find_entry(call, binding);
    if (entry != nullptr && entry->retraced_with && !has_new_aliases(*entry, binding)) [[unlikely]] {
      retrace(*entry, call);
      entry = find_entry(call, binding);
    }
    if (entry == nullptr) {
      const std::scoped_lock lock(mutex_);
      entry = find_entry(call, binding);
      if (entry == nullptr && may_trace(call)) {
        if (std::optional<Items> results = trace(call)) return std::move(*results);
        entry = entries_.back().get();
        if (!check_guards(entry->guards, call, binding)) {
          ir::fail(origin(), "while the function was being compiled, {}", why_guards_fail(entry->guards, call).reason);
        }
      }
    }
    if (entry == nullptr || !entry->break_reason.empty()) return run_uncompiled(call, where_);
    if (std::optional<Items> results = run_entry(*entry, call, binding)) return std::move(*results);
    if (options_.fullgraph) ir::fail(origin(), "graph break under fullgraph: two tensors wrap memory that is written");
    return run_uncompiled(call, where_);
  }

  int64_t compile_count() {
    const std::scoped_lock lock(mutex_);
    return std::ranges::count_if(entries_, [](const auto& entry) { return entry->break_reason.empty(); });
  }

  std::string explain() {
    const std::scoped_lock lock(mutex_);
    const int64_t traces = std::ssize(entries_);
    std::string text = fmt::format(
        "function at {}: {}, {}, {}\n", ir::place(origin()), counted(compile_count(), "graph"),
        counted(std::max<int64_t>(traces - 1, 0), "recompile"), counted(traces - compile_count(), "graph break"));
    for (int i = 0; i < traces; ++i) text += explain_entry(*entries_[i], i);
    if (calls_past_limit_ > 0) {
      text += fmt::format("{} ran lazily past max_recompiles, the first because {}\n",
                          counted(calls_past_limit_, "call"), cause_past_limit_);
    }
    return text;
  }

 private:
  ir::Origin origin() const { return {"compile", where_.file_name(), static_cast<int>(where_.line())}; }

  codegen::Tuning tuning() const {
    return {.search = options_.mode == Mode::MaxAutotune,
            .seconds = options_.tuning_seconds,
            .file = options_.tuning_file,
            .verify = options_.verify};
  }

  /// Entries are only ever appended, so calls walk them without a lock.
  const Entry* find_entry(const Call& call, Binding& binding) const {
    const Entry* entry = first_.load(std::memory_order_acquire);
    while (entry != nullptr && !check_guards(entry->guards, call, binding))
      entry = entry->next.load(std::memory_order_acquire);
    return entry;
  }

  /// Why the entry that comes closest to the call does not serve it.
  std::string cause(const Call& call) const {
    Miss closest = {};
    for (const auto& entry : entries_) {
      Miss miss = why_guards_fail(entry->guards, call);
      if (miss.guards_passed >= closest.guards_passed) closest = std::move(miss);
    }
    return closest.reason;
  }

  bool may_trace(const Call& call) {
    if (std::ssize(entries_) <= options_.max_recompiles) return true;
    if (options_.throw_past_limit || options_.fullgraph) {
      ir::fail(origin(), "max_recompiles is {}, but {}", options_.max_recompiles, cause(call));
    }
    const ir::ForkDelay delay(ir::Section::Short);
    if (calls_past_limit_++ == 0) cause_past_limit_ = cause(call);
    return false;
  }

  void publish(std::unique_ptr<Entry> entry) {
    const ir::ForkDelay delay(ir::Section::Short);
    std::atomic<Entry*>& link = entries_.empty() ? first_ : entries_.back()->next;
    link.store(entries_.emplace_back(std::move(entry)).get(), std::memory_order_release);
  }

  void check_declared_dims(const Call& call) const {
    for (const DynamicDim& declared : options_.dynamic_dims) {
      if (std::ranges::count(call.arguments, declared.argument, &Argument::position) == 0) {
        fail("dynamic_dims names argument {}, which the function does not have", declared.argument);
      }
    }
  }

  /// If it throws, what the function did until then has happened, as it would have uncompiled.
  Items run_traced(Trace& trace, const Call& call, DynamicSizes& dynamic_sizes) {
    const ScopedValue blamed(compile_site, &where_);
    const ScopedValue verifying(is_tracing_to_verify, options_.verify);
    Items results;
    try {
      Items arguments;
      {
        const OpScope scope("compile", where_);
        check_declared_dims(call);
        arguments = trace.stand_in_arguments(options_, dynamic_sizes);
      }
      call.body.run(call.body.callable, arguments, results);
      const OpScope scope("compile", where_);
      if (trace.is_running()) trace.break_unless_replayable(results);
      if (trace.is_running()) trace.speculate_backward(results);
    } catch (...) {
      const OpScope scope("compile", where_);
      if (trace.is_running()) trace.make_real();
      throw;
    }
    return results;
  }

  /// Adds an entry. Gives the call's results if a graph break has made the trace the call itself.
  std::optional<Items> trace(const Call& call) {
    const auto start = std::chrono::steady_clock::now();
    auto entry = std::make_unique<Entry>();
    entry->cause = cause(call);
    passes::PassLog log;
    CapturedGraph captured;
    DynamicSizes& dynamic_sizes = are_sizes_odd() ? odd_sizes_ : usual_sizes_;
    {
      Trace trace(call, options_.fullgraph);
      Items results = run_traced(trace, call, dynamic_sizes);
      // The settings of a module that lived only inside the function are new at each call.
      std::erase_if(trace.guards.settings, [](const SettingUse& use) { return use.cell.use_count() == 1; });
      if (!trace.is_running()) {
        entry->guards = trace.guards_of_break();
        entry->break_reason = trace.break_reason;
        // One that fills a captured cache on its first call traces well the second time. One that reassigns at every
        // call never will.
        if (compile_count() < std::ssize(entries_)) entry->guards.is_stale = nullptr;
        publish(std::move(entry));
        return results;
      }
      log = codegen::open_dump(options_.dump, ir::place(origin()));
      const OpScope scope("compile", where_);
      captured = build_entry(trace, results, *entry, log);
    }
    restore_settings(entry->guards);
    if (options_.verify || codegen::verifies_everything()) {
      entry->retraced_with = dynamic_sizes;
      if (captured.tangents > 0) entry->joint_check.emplace(captured.graph, captured.site, captured.tangents);
    }
    captured.site.replays = options_.mode == Mode::ReduceOverhead;
    if (options_.memory_budget) captured.budget = passes::MemoryBudget{*options_.memory_budget, origin()};
    compile_entry(*entry, std::move(captured), log, tuning());
    entry->seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    publish(std::move(entry));
    return std::nullopt;
  }

  /// Throws unless the function still records what it did for `entry`, whose guards the call has passed.
  void retrace(const Entry& entry, const Call& call) {
    const std::scoped_lock lock(mutex_);
    DynamicSizes dynamic_sizes = *entry.retraced_with;
    Entry fresh;
    {
      Trace trace(call, options_.fullgraph);
      const Items results = run_traced(trace, call, dynamic_sizes);
      if (!trace.is_running()) report_change(origin(), "it breaks the graph at " + trace.break_reason);
      const OpScope scope("compile", where_);
      build_entry(trace, results, fresh, {});
    }
    restore_settings(fresh.guards);
    require_same_trace(entry, fresh, origin());
  }

  const CompileOptions options_;
  const Location where_;
  std::atomic<Entry*> first_ = nullptr;

  TraceLock mutex_;
  std::vector<std::unique_ptr<Entry>> entries_;
  DynamicSizes usual_sizes_;
  DynamicSizes odd_sizes_;
  int64_t calls_past_limit_ = 0;
  std::string cause_past_limit_;
};

CompiledBase::CompiledBase(CompileOptions options, Location where)
    : function_(std::make_shared<Function>(std::move(options), where)) {}

Items CompiledBase::call(const Body& body, std::span<const Argument> arguments) const {
  return function_->call({body, arguments});
}

std::string CompiledBase::explain() const { return function_->explain(); }

int64_t CompiledBase::compile_count() const { return function_->compile_count(); }

}  // namespace hagane::detail
