// Random programs of views, writes and arithmetic, part uncompiled and part compiled, against a model that works on
// plain arrays at once. The model carries derivatives forward, so it checks `backward` too.
// HAGANE_FUZZ_GRAPHS sets the number of programs, and HAGANE_FUZZ_SEED the first one's seed.

#include <numeric>
#include <set>
#include <sstream>

#include "tests/frontend/checks.h"
#include "tests/support/dice.h"
#include "tests/support/fuzzing.h"

namespace {

using hagane::testing::Dice;
using Pool = std::vector<Tensor>;

/// A value, and its derivative in one direction.
struct Dual {
  double value = 0;
  double slope = 0;
};
using Duals = std::vector<Dual>;

/// Where each element lies in the storage, in row-major order.
std::vector<int64_t> addresses(const Tensor& tensor) {
  std::vector<int64_t> all = {tensor.storage_offset()};
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    std::vector<int64_t> longer;
    for (const int64_t start : all) {
      for (int64_t i = 0; i < tensor.size(axis); ++i) longer.push_back(start + i * tensor.stride(axis));
    }
    all = longer;
  }
  return all;
}

double weight(size_t tensor, size_t element) { return std::cos(static_cast<double>(7 * tensor + 3 * element)); }

/// Tensors of the right sizes and strides, whose own values go unused, and the elements of their storages.
struct Model {
  Pool pool;
  std::vector<std::shared_ptr<std::map<int64_t, Dual>>> storages;

  Duals read(size_t tensor) const {
    Duals elements;
    for (const int64_t address : addresses(pool[tensor])) elements.push_back(storages[tensor]->at(address));
    return elements;
  }

  void write(size_t tensor, const Duals& elements) const {
    auto next = elements.begin();
    for (const int64_t address : addresses(pool[tensor])) (*storages[tensor])[address] = *next++;
  }

  void add_storage(const Duals& elements) {
    storages.push_back(std::make_shared<std::map<int64_t, Dual>>());
    write(storages.size() - 1, elements);
  }
};

class Program {
 public:
  explicit Program(uint64_t seed) : dice_(seed) {
    for (size_t i = 0; i < 2; ++i) {
      const hg::Sizes sizes = {dice_.between(1, 4), dice_.between(2, 4)};
      Values numbers(sizes[0] * sizes[1]);
      Duals elements;
      for (double& number : numbers) elements.push_back({number = dice_.real(-1, 1), weight(i, elements.size())});
      leaves_.push_back(hg::tensor(numbers, sizes).requires_grad_());
      model_.pool.push_back(hg::zeros(sizes));
      model_.add_storage(elements);
      text << 't' << i << " = " << sizes << '\n';
    }
    for (int64_t count = dice_.between(4, 14); std::ssize(steps_) < count;) {
      const size_t chosen = dice_.below(model_.pool.size());
      dice_.one_in(2) ? add_view(chosen) : add_arithmetic(chosen);
    }
    for (size_t i = 0; i < model_.pool.size(); ++i) expected_.push_back(model_.read(i));
    model_ = {};  // or its tensors would be computed
  }

  /// What differs from the model, if anything.
  std::string run() {
    Pool pool = {leaves_[0] * 1, leaves_[1].clone()};
    const size_t first = dice_.below(steps_.size());
    const size_t last = dice_.between(static_cast<int64_t>(first), std::ssize(steps_));
    run_steps(pool, 0, first, true);
    run_compiled(pool, first, last);
    run_steps(pool, last, steps_.size(), true);

    Tensor loss = hg::zeros({}, DType::Float64);
    double slope = 0;
    for (size_t i = 0; i < pool.size(); ++i) {
      Values expected;
      Values weights;
      for (const Dual& element : expected_[i]) {
        expected.push_back(element.value);
        slope += weights.emplace_back(weight(i, weights.size())) * element.slope;
      }
      if (!close(pool[i], hg::tensor(expected, pool[i].sizes()), 1e-9)) return "t" + std::to_string(i);
      loss = loss + (pool[i] * hg::tensor(weights, pool[i].sizes())).sum();
    }
    loss.backward();
    return std::abs(slope_from_gradients() - slope) <= 1e-8 * (1 + std::abs(slope)) ? "" : "the gradient";
  }

  std::ostringstream text;

 private:
  using View = std::function<Tensor(const Tensor&)>;

  std::pair<const char*, View> random_view(const Tensor& x, int64_t storage_size) {
    const int64_t axis = dice_.below(std::max<int64_t>(x.dim(), 1));
    const int64_t start = x.dim() > 0 ? dice_.below(x.size(axis)) : 0;
    switch (x.dim() > 0 ? dice_.below(8) : 0) {
      case 0: return {"unsqueeze", [=](const Tensor& t) { return t.unsqueeze(axis); }};
      case 1: return {"select", [=](const Tensor& t) { return t.select(axis, start); }};
      case 2: return {"slice", [=](const Tensor& t) { return t.slice(axis, start); }};
      case 3: return {"slice by 2", [=](const Tensor& t) { return t.slice(axis, start, {}, 2); }};
      case 4: return {"expand", [=](const Tensor& t) { return t[0].expand(t.sizes()); }};
      case 5:
        if (x.is_contiguous()) return {"view", [](const Tensor& t) { return t.view({-1}); }};
        return {"diagonal", [](const Tensor& t) { return t.dim() > 1 ? t.diagonal() : t.slice(); }};
      case 6:
        if (storage_size >= 4) return {"as_strided", [](const Tensor& t) { return t.as_strided({2, 2}, {1, 1}, 1); }};
        [[fallthrough]];
      default: return {"transpose", [=](const Tensor& t) { return t.transpose(axis, -1 - axis); }};
    }
  }

  void add_view(size_t source) {
    const auto named = random_view(model_.pool[source], std::ssize(*model_.storages[source]));
    add_step([source, view = named.second](Pool& pool) { pool.push_back(view(pool[source])); });
    model_.storages.push_back(model_.storages[source]);
    const Tensor& view = model_.pool.back();
    text << 't' << model_.pool.size() - 1 << " = t" << source << '.' << named.first << ": " << view.sizes() << " by "
         << view.strides() << " from " << view.storage_offset() << '\n';
  }

  /// The sine of another tensor, or of its sum if the sizes differ, replaces or multiplies the chosen one.
  void add_arithmetic(size_t chosen) {
    const size_t other = dice_.below(model_.pool.size());
    const bool sums = model_.pool[chosen].sizes() != model_.pool[other].sizes();
    const bool multiplies = dice_.one_in(2);
    const std::vector<int64_t> places = addresses(model_.pool[chosen]);
    const bool writes = std::set(places.begin(), places.end()).size() == places.size() && !dice_.one_in(3);

    Duals elements = model_.read(chosen);
    const Duals others = model_.read(other);
    const Dual total = std::accumulate(others.begin(), others.end(), Dual(),
                                       [](Dual a, Dual b) { return Dual{a.value + b.value, a.slope + b.slope}; });
    for (size_t i = 0; i < elements.size(); ++i) {
      const Dual angle = sums ? total : others[i];
      const Dual a = multiplies ? elements[i] : Dual{1, 0};
      const Dual b = {std::sin(angle.value), std::cos(angle.value) * angle.slope};
      elements[i] = {a.value * b.value, a.value * b.slope + a.slope * b.value};
    }
    add_step([=](Pool& pool) {
      const Tensor sine = hg::sin(sums ? pool[other].sum() : pool[other].clone());  // it may be overwritten
      const Tensor target = writes ? pool[chosen] : pool.emplace_back(pool[chosen].clone());
      multiplies ? target.mul_(sine) : target.copy_(sine);
    });
    writes ? model_.write(chosen, elements) : model_.add_storage(elements);
    if (!writes) text << 't' << model_.pool.size() - 1 << " = a clone of ";
    text << 't' << chosen << (multiplies ? " *= sin t" : " = sin t") << other << '\n';
  }

  void add_step(std::function<void(Pool&)> step) { steps_.emplace_back(std::move(step))(model_.pool); }

  void run_steps(Pool& pool, size_t first, size_t last, bool may_read) {
    for (size_t i = first; i < last; ++i) {
      steps_[i](pool);
      if (!may_read || !dice_.one_in(4)) continue;
      text << "a read after step " << i << '\n';
      const Tensor& read = pool[dice_.below(pool.size())];
      dice_.one_in(4) ? void(read.data_ptr()) : void(values(read));
    }
  }

  /// Each tensor is an argument or is captured.
  void run_compiled(Pool& pool, size_t first, size_t last) {
    const bool may_read = dice_.one_in(4);
    const hg::CompileOptions options = {.dynamic = dice_.one_in(2)};
    text << "steps " << first << " to " << last << " are compiled" << (options.dynamic ? ", dynamic," : "") << " with";
    Pool arguments(pool.size());
    for (size_t i = 0; i < pool.size(); ++i) {
      if (dice_.one_in(3)) continue;
      arguments[i] = pool[i];
      text << " t" << i;
    }
    text << '\n';
    const auto body = [&](Pool inside) {
      for (size_t i = 0; i < pool.size(); ++i) {
        if (!inside[i].defined()) inside[i] = pool[i];
      }
      run_steps(inside, first, last, may_read);
      return Pool(inside.begin() + std::ssize(pool), inside.end());
    };
    for (const Tensor& result : hg::compile(body, options)(arguments)) pool.push_back(result);
  }

  double slope_from_gradients() const {
    double slope = 0;
    for (size_t i = 0; i < leaves_.size(); ++i) {
      const Values gradient = leaves_[i].grad().defined() ? values(leaves_[i].grad()) : Values();
      for (size_t element = 0; element < gradient.size(); ++element) slope += gradient[element] * weight(i, element);
    }
    return slope;
  }

  Dice dice_;
  Pool leaves_;
  Model model_;
  std::vector<Duals> expected_;
  std::vector<std::function<void(Pool&)>> steps_;
};

}  // namespace

TEST_CASE("random views and writes behave as on plain arrays", "[fuzz]") {
  for (const uint64_t seed : hagane::testing::fuzz_seeds(150)) {
    Program program(seed);
    std::string difference;
    const std::string error = error_of([&] { difference = program.run(); });
    INFO("seed " << seed << ":\n" << program.text.str());
    CHECK(error == "nothing was thrown");
    INFO(difference);
    CHECK(difference.empty());
  }
}
