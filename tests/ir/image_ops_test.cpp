// The expansions of the ops on images, against their definitions as plain loops.

#include <cmath>
#include <functional>
#include <limits>

#include "ir/text.h"
#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/random_images.h"

namespace hagane::testing {
namespace {

using ir::Array;
using ir::Op;
using ir::Sizes;
namespace attr = ir::attr;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Every index within `sizes`, in row-major order.
std::vector<Sizes> indices(const Sizes& sizes) {
  std::vector<Sizes> all = {{}};
  for (const int64_t size : sizes) {
    std::vector<Sizes> longer;
    for (const Sizes& start : all) {
      for (int64_t i = 0; i < size; ++i) longer.emplace_back(start).push_back(i);
    }
    all = std::move(longer);
  }
  return all;
}

Sizes spatial(const Sizes& all) { return {all.begin() + 2, all.end()}; }

/// The row-major place of an index, or -1 if it is outside.
int64_t place(const Sizes& index, const Sizes& sizes) {
  int64_t flat = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= sizes[axis]) return -1;
    flat = flat * sizes[axis] + index[axis];
  }
  return flat;
}

int64_t place(int64_t n, int64_t c, Sizes index, const Array& image) {
  index.insert(index.begin(), {n, c});
  return place(index, image.sizes());
}

struct Case {
  ir::Graph graph;
  ir::Attributes settings;
  std::vector<Array> inputs;
  std::vector<Array> results;

  /// Where a tap of a window lies.
  Sizes under(const Sizes& window, const Sizes& tap, bool dilated = true) const {
    Sizes index;
    for (size_t axis = 0; axis < tap.size(); ++axis) {
      index.push_back(window[axis] * settings[attr::kStride][axis] - settings[attr::kPadding][axis] +
                      tap[axis] * (dilated ? settings[attr::kDilation][axis] : 1));
    }
    return index;
  }

  void expect(size_t result, const std::vector<double>& expected) const {
    const std::vector<double> actual = elements_of(results[result]);
    REQUIRE(actual.size() == expected.size());
    const auto agree = [](double a, double b) {
      return a == b || std::abs(a - b) < 1e-9 || (std::isnan(a) && std::isnan(b));
    };
    const size_t first_wrong = std::ranges::mismatch(actual, expected, agree).in1 - actual.begin();
    CAPTURE(result, actual, expected);
    REQUIRE(first_wrong == actual.size());
  }
};

/// With `awkward`, the image is full of ties, infinities and NaNs.
void for_each_case(Op op, bool awkward, const std::function<void(const Case&)>& check) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    const auto [graph, runs] = random_image_graph(seed, {.only = op, .dtype = DType::Float64, .tiny = seed % 4 != 0});
    Case sample = {graph, graph.producer(graph.outputs[0].value).attributes, {}, {}};
    for (const ir::Port& input : graph.inputs()) {
      const Sizes sizes = evaluate(graph.type(input.value).shape, runs.back());
      sample.inputs.push_back(uniform_array(DType::Float64, sizes, seed + sample.inputs.size()));
    }
    Array& x = sample.inputs[0];
    for (int64_t i = 0; awkward && i < x.count(); ++i) {
      const double value = x[i].real();
      x.set(i, {x.dtype(), value > 1.5 ? std::nan("") : value < 0 ? -kInfinity : std::floor(value)});
    }
    INFO(to_string(graph, false));
    sample.results = run_interpreted(graph, sample.inputs, runs.back());
    check(sample);
  }
}

/// Calls `visit` with the places in x, the weight and y of each product of a convolution from x to y.
void for_each_product(const Case& sample, const Array& x, const Array& y,
                      const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  const Array& weight = sample.inputs[1];
  const int64_t depth = weight.sizes()[1];
  const int64_t width = weight.sizes()[0] / sample.settings[attr::kGroups];
  const std::vector<Sizes> taps = indices(spatial(weight.sizes()));
  for (const Sizes& at : indices(y.sizes())) {
    for (int64_t c = 0; c < depth; ++c) {
      for (const Sizes& tap : taps) {
        const int64_t from = place(at[0], at[1] / width * depth + c, sample.under(spatial(at), tap), x);
        if (from >= 0) visit(from, place(at[1], c, tap, weight), place(at, y.sizes()));
      }
    }
  }
}

std::vector<double> biases(const Case& sample) {
  std::vector<double> all;
  for (const Sizes& at : indices(sample.results[0].sizes()))
    all.push_back(sample.inputs.size() == 3 ? sample.inputs[2][at[1]].real() : 0);
  return all;
}

/// The indices that one window covers, padding included.
using Window = std::function<std::vector<Sizes>(const Case&, const Sizes&)>;

std::vector<Sizes> sliding_window(const Case& sample, const Sizes& at, bool dilated) {
  std::vector<Sizes> covered = indices(sample.settings[attr::kWindow]);
  for (Sizes& tap : covered) tap = sample.under(at, tap, dilated);
  return covered;
}

std::vector<Sizes> adaptive_window(const Case& sample, const Sizes& at) {
  const Sizes sizes = spatial(sample.inputs[0].sizes());
  const Sizes counts = spatial(sample.results[0].sizes());
  std::vector<Sizes> covered = indices(sizes);
  std::erase_if(covered, [&](const Sizes& index) {
    for (size_t axis = 0; axis < at.size(); ++axis) {
      const int64_t end = ((at[axis] + 1) * sizes[axis] + counts[axis] - 1) / counts[axis];
      if (index[axis] < at[axis] * sizes[axis] / counts[axis] || index[axis] >= end) return true;
    }
    return false;
  });
  return covered;
}

void check_maxima(const Case& sample, const Window& window) {
  const Array& x = sample.inputs[0];
  std::vector<double> maxima;
  std::vector<double> places;
  for (const Sizes& at : indices(sample.results[0].sizes())) {
    maxima.push_back(-kInfinity);
    places.push_back(-1);
    for (const Sizes& index : window(sample, spatial(at))) {
      if (place(at[0], at[1], index, x) < 0) continue;
      const double value = x[place(at[0], at[1], index, x)].real();
      if (places.back() >= 0 && !(value > maxima.back()) && !std::isnan(value)) continue;
      maxima.back() = value;
      places.back() = static_cast<double>(place(index, spatial(x.sizes())));
    }
  }
  sample.expect(0, maxima);
  sample.expect(1, places);
}

/// `counts` says whether an index is among those that the sum is divided by.
void check_means(const Case& sample, const Window& window, const std::function<bool(Sizes)>& counts, int64_t divisor) {
  const Array& x = sample.inputs[0];
  std::vector<double> means;
  for (const Sizes& at : indices(sample.results[0].sizes())) {
    const std::vector<Sizes> covered = window(sample, spatial(at));
    double total = 0;
    for (const Sizes& index : covered) {
      if (const int64_t from = place(at[0], at[1], index, x); from >= 0) total += x[from].real();
    }
    means.push_back(total / static_cast<double>(divisor != 0 ? divisor : std::ranges::count_if(covered, counts)));
  }
  sample.expect(0, means);
}

/// `set` numbers the sets of elements that share their statistics.
void check_norm(const Case& sample, int64_t sets, const std::function<int64_t(const Sizes&)>& set) {
  const Array& x = sample.inputs[0];
  const std::vector<Sizes> all = indices(x.sizes());
  const double count = static_cast<double>(x.count()) / static_cast<double>(sets);
  std::vector<double> means(sets);
  std::vector<double> rstds(sets, sample.settings[attr::kEpsilon]);
  for (int64_t i = 0; i < x.count(); ++i) means[set(all[i])] += x[i].real() / count;
  for (int64_t i = 0; i < x.count(); ++i) rstds[set(all[i])] += std::pow(x[i].real() - means[set(all[i])], 2) / count;
  for (double& rstd : rstds) rstd = 1 / std::sqrt(rstd);
  std::vector<double> y;
  for (int64_t i = 0; i < x.count(); ++i) {
    const double normalized = (x[i].real() - means[set(all[i])]) * rstds[set(all[i])];
    y.push_back(normalized * sample.inputs[1][all[i][1]].real() + sample.inputs[2][all[i][1]].real());
  }
  sample.expect(0, y);
  sample.expect(1, means);
  sample.expect(2, rstds);
}

}  // namespace

TEST_CASE("a convolution sums the products under each window") {
  for_each_case(Op::Convolution, false, [](const Case& sample) {
    std::vector<double> y = biases(sample);
    for_each_product(sample, sample.inputs[0], sample.results[0], [&](int64_t from, int64_t tap, int64_t to) {
      y[to] += sample.inputs[0][from].real() * sample.inputs[1][tap].real();
    });
    sample.expect(0, y);
  });
}

TEST_CASE("a transposed convolution sends the same products the other way, and NaN no further than they go") {
  for_each_case(Op::ConvolutionTranspose, GENERATE(false, true), [](const Case& sample) {
    std::vector<double> x = biases(sample);
    for_each_product(sample, sample.results[0], sample.inputs[0], [&](int64_t to, int64_t tap, int64_t from) {
      x[to] += sample.inputs[0][from].real() * sample.inputs[1][tap].real();
    });
    sample.expect(0, x);
  });
}

TEST_CASE("max pooling names the last NaN or else the first maximum, and never the padding") {
  const bool awkward = GENERATE(false, true);
  for_each_case(Op::MaxPool, awkward, [](const Case& sample) {
    check_maxima(sample, [](const Case& it, const Sizes& at) { return sliding_window(it, at, true); });
  });
  for_each_case(Op::AdaptiveMaxPool, awkward, [](const Case& sample) { check_maxima(sample, adaptive_window); });
}

TEST_CASE("average pooling counts the padding only when asked to, and never what lies beyond it") {
  for_each_case(Op::AvgPool, false, [](const Case& sample) {
    const auto counts = [&](Sizes index) {
      Sizes sizes = spatial(sample.inputs[0].sizes());
      for (size_t axis = 0; sample.settings[attr::kCountIncludePad] && axis < sizes.size(); ++axis) {
        index[axis] += sample.settings[attr::kPadding][axis];
        sizes[axis] += 2 * sample.settings[attr::kPadding][axis];
      }
      return place(index, sizes) >= 0;
    };
    check_means(
        sample, [](const Case& it, const Sizes& at) { return sliding_window(it, at, false); }, counts,
        sample.settings[attr::kDivisor]);
  });
  for_each_case(Op::AdaptiveAvgPool, false, [](const Case& sample) {
    check_means(sample, adaptive_window, [](const Sizes& /*index*/) { return true; }, 0);
  });
}

TEST_CASE("batch norm normalises each channel, and group norm each group of each sample") {
  for_each_case(Op::BatchNorm, false, [](const Case& sample) {
    check_norm(sample, sample.inputs[0].sizes()[1], [](const Sizes& at) { return at[1]; });
  });
  for_each_case(Op::GroupNorm, false, [](const Case& sample) {
    const Sizes& sizes = sample.inputs[0].sizes();
    const int64_t groups = sample.settings[attr::kGroups];
    check_norm(sample, sizes[0] * groups, [&](const Sizes& at) { return at[0] * groups + at[1] * groups / sizes[1]; });
  });
}

TEST_CASE("ops on images refuse operands that do not fit") {
  const auto refuses = [](const std::string& call, const std::string& message) {
    const std::string text =
        "hir 1\ninput x : f32[2, 4, 5]\ninput w : f32[6, 2, 3]\ninput b : f32[5]\noutput y = " + call;
    CHECK_THROWS_WITH(ir::parse_graph(text, "test.hir"), ContainsSubstring(message));
  };
  refuses("convolution(x, w, dilation=[1], groups=1, padding=[0], stride=[1])", "is for 2 channels");
  refuses("convolution(x, w, dilation=[1], groups=4, padding=[0], stride=[1])", "into 4 groups");
  refuses("convolution(x, w, dilation=[1], groups=0, padding=[0], stride=[1])", "must be positive");
  refuses("convolution(x, w, dilation=[3], groups=2, padding=[0], stride=[1])", "spans 7 does not fit in [5]");
  refuses("convolution(x, w, dilation=[1], groups=2, padding=[0], stride=[0])", "the stride [0]");
  refuses("convolution(x, w, dilation=[1], groups=2, padding=[0, 0], stride=[1])", "the padding [0, 0]");
  refuses("convolution(x, w, b, dilation=[1], groups=2, padding=[0], stride=[1])", "the bias");
  refuses("convolution(b, b, dilation=[], groups=1, padding=[], stride=[])", "needs a batch");
  refuses("max_pool(x, ceil_mode=false, dilation=[1], padding=[2], stride=[1], window=[3])", "more than half");
  refuses("adaptive_avg_pool(x, shape=[2, 2])", "does not suit");
  refuses("batch_norm(x, b, b, epsilon=0.1)", "the weight");
  refuses("resize_linear(x, align_corners=false, axis=2, scale=0, size=0)", "must be positive");
}

}  // namespace hagane::testing
