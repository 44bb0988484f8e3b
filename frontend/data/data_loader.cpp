#include <hagane/data.h>

#include <numeric>
#include <random>

#include "frontend/compile/trace.h"
#include "frontend/core/odd_sizes.h"
#include "frontend/core/random.h"
#include "frontend/data/collate.h"
#include "frontend/data/prefetcher.h"

namespace hagane {
namespace {

using detail::fail;
using detail::OpScope;

/// The standard fixes the numbers of this engine and of `seed_seq`, but not those of its distributions.
std::mt19937_64 engine_for(std::initializer_list<uint64_t> key) {
  std::vector<uint32_t> words;
  for (const uint64_t part : key)
    words.insert(words.end(), {static_cast<uint32_t>(part), static_cast<uint32_t>(part >> 32)});
  std::seed_seq sequence(words.begin(), words.end());
  return std::mt19937_64(sequence);
}

std::vector<int64_t> numbers_in(const StateDict& state, const std::string& name, int64_t count) {
  const auto found = state.find(name);
  if (found == state.end() || !found->second.defined() ||
      detail::type_of(found->second) != ir::TensorType{DType::Int64, {count}}) {
    fail(R"(a loader's state needs "{}" as i64[{}])", name, count);
  }
  return found->second.to_vector<int64_t>();
}

std::string describe_batches(const std::vector<int64_t>& settings) {
  return fmt::format("{} examples in batches of {}, {}{} and with the seed {}", settings[0], settings[1],
                     settings[2] != 0 ? "shuffled" : "in order", settings[3] != 0 ? ", with drop_last" : "",
                     static_cast<uint64_t>(settings[4]));
}

}  // namespace

struct DataLoader::State {
  using Collate = std::function<Batch(std::span<const int64_t> indices)>;

  State(int64_t examples, const DataLoaderOptions& options, Location where)
      : examples(examples), options(options), where(where) {
    if (examples < 0) fail("the number of examples cannot be {}", examples);
    if (options.batch_size < 1) fail("batch_size must be 1 or more, not {}", options.batch_size);
    if (options.prefetch < 0) fail("prefetch must be 0 or more, not {}", options.prefetch);
    const auto [rank, ranks] = options.sampler;
    if (rank < 0 || rank >= ranks) fail("there is no rank {} among {}", rank, ranks);
    if (options.batch_size > INT64_MAX / ranks) fail("batch_size cannot be {} on {} ranks", options.batch_size, ranks);
  }

  /// Of all ranks together.
  int64_t joint_size() const { return options.batch_size * options.sampler.ranks; }
  int64_t batches() const {
    return examples / joint_size() + (!options.drop_last && examples % joint_size() != 0 ? 1 : 0);
  }

  /// All that decides which examples a batch has.
  std::vector<int64_t> settings() const {
    return {examples, joint_size(), int64_t{options.shuffle}, int64_t{options.drop_last},
            static_cast<int64_t>(options.seed)};
  }

  void start_epoch() {
    const auto number = static_cast<uint64_t>(epoch);
    std::vector<int64_t> order(examples);
    std::iota(order.begin(), order.end(), 0);
    std::mt19937_64 engine = engine_for({options.seed, number});
    for (size_t left = order.size(); options.shuffle && left > 1; --left)
      std::swap(order[left - 1], order[engine() % left]);

    auto make = [this, number, order = std::move(order)](int64_t batch) {
      const auto [rank, ranks] = options.sampler;
      const detail::OwnRandomNumbers own(
          engine_for({options.seed, number, static_cast<uint64_t>(batch * ranks + rank)})());
      const int64_t start = batch * joint_size();
      std::vector<int64_t> indices;
      for (int64_t dealt = 0; dealt < std::min(joint_size(), examples - start); dealt += ranks)
        indices.push_back(order[(start + dealt + rank) % examples]);
      return collate(indices);
    };
    prefetcher.emplace(std::move(make), position, batches(), options.prefetch);
  }

  void leave_epoch() {
    prefetcher.reset();
    odd_sizes.reset();
  }

  void end_epoch() {
    leave_epoch();
    ++epoch;
    position = 0;
  }

  int64_t examples;
  DataLoaderOptions options;
  Location where;
  Collate collate;

  int64_t epoch = 0;
  int64_t position = 0;                          // how many of the epoch's batches have been handed out
  uint64_t pass = 0;                             // tells the iterators of different loops apart
  std::optional<detail::Prefetcher> prefetcher;  // during an epoch
  std::shared_ptr<void> odd_sizes;               // during a smaller batch
};

DataLoader::DataLoader(std::vector<Tensor> tensors, const DataLoaderOptions& options, Location where) {
  const OpScope scope("DataLoader", where);
  detail::break_graph("a loader is made");
  if (tensors.empty()) fail("needs at least one tensor");
  for (Tensor& tensor : tensors) {
    if (tensor.dim() == 0) fail("{} has no rows", detail::describe(tensor));
    if (tensor.size(0) != tensors[0].size(0))
      fail("{} and {} differ in their number of rows", detail::describe(tensors[0]), detail::describe(tensor));
    tensor = tensor.detach().contiguous();
  }
  synchronize();  // or the background thread would run this thread's pending ops, at a time of its own
  state_ = std::make_unique<State>(tensors[0].sizes().vec().front(), options, where);
  state_->collate = [tensors = std::move(tensors), where](std::span<const int64_t> indices) {
    Batch batch;
    for (const Tensor& tensor : tensors) batch.push_back(detail::take_rows(tensor, indices, where));
    return batch;
  };
}

DataLoader::DataLoader(int64_t examples, std::function<std::vector<Tensor>(int64_t)> example,
                       const DataLoaderOptions& options, Location where) {
  const OpScope scope("DataLoader", where);
  detail::break_graph("a loader is made");
  if (!example) fail("the function for an example is empty");
  synchronize();
  state_ = std::make_unique<State>(examples, options, where);
  state_->collate = [example = std::move(example), where](std::span<const int64_t> indices) {
    return detail::stack_examples(example, indices, where);
  };
}

DataLoader::DataLoader(DataLoader&& other) noexcept = default;
DataLoader::~DataLoader() = default;

int64_t DataLoader::size() const { return state_->batches(); }

int64_t DataLoader::epoch() const { return state_->epoch; }

DataLoader::Iterator DataLoader::begin(Location where) {
  {
    const OpScope scope("DataLoader", where);
    detail::break_graph("its batches differ from call to call");
  }
  if (state_->prefetcher) state_->end_epoch();
  state_->start_epoch();
  Iterator iterator;
  iterator.loader_ = this;
  iterator.pass_ = ++state_->pass;
  return ++iterator;
}

DataLoader::Iterator& DataLoader::Iterator::operator++() {
  if (loader_ == nullptr || !loader_->state_) ir::fail({"DataLoader"}, "this iterator has no loader, or it has moved");
  State& state = *loader_->state_;
  {
    const OpScope scope("DataLoader", state.where);
    detail::break_graph("its batches differ from call to call");
    if (pass_ != state.pass || !state.prefetcher) fail("the epoch of this iterator is over");
  }
  if (state.position == state.batches()) {
    state.end_epoch();
    batch_.clear();
  } else {
    ++state.position;
    batch_ = state.prefetcher->take();
    if (state.position > state.examples / state.joint_size()) state.odd_sizes = detail::expect_odd_sizes();
  }
  return *this;
}

StateDict DataLoader::state_dict() const {
  return {{"place", tensor(std::vector{state_->epoch, state_->position})}, {"settings", tensor(state_->settings())}};
}

void DataLoader::load_state_dict(const StateDict& state, Location where) {
  std::vector<int64_t> place;
  {
    const OpScope scope("load_state_dict", where);
    const std::vector<int64_t> own = state_->settings();
    if (const std::vector<int64_t> saved = numbers_in(state, "settings", std::ssize(own)); saved != own)
      fail("the saved loader has {}, but this one has {}", describe_batches(saved), describe_batches(own));
    place = numbers_in(state, "place", 2);
    if (place[0] < 0 || place[0] == INT64_MAX || place[1] < 0 || place[1] > size())
      fail("a loader of {} batches cannot be at batch {} of epoch {}", size(), place[1], place[0]);
  }
  state_->leave_epoch();
  state_->epoch = place[0];
  state_->position = place[1];
}

}  // namespace hagane
