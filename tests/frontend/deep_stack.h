// A deep model with dropout, and the gradients of one step in each way of saving and of compiling.
#pragma once

#include <hagane/checkpoint.h>

#include <regex>

#include "tests/frontend/checks.h"

enum class Saving : uint8_t { All, Checkpoints, NestedCheckpoints, Offloaded, OffloadedCheckpoints };
enum class Compiled : uint8_t { Nothing, Model, Step };

/// The highest in what `explain()` says, in bytes.
inline double peak_in(const std::string& report) {
  const std::regex pattern("peak memory ([0-9.]+) ([KM])iB");
  double highest = 0;
  for (std::sregex_iterator found(report.begin(), report.end(), pattern), end; found != end; ++found)
    highest = std::max(highest, std::stod((*found)[1]) * ((*found)[2] == "K" ? 1 << 10 : 1 << 20));
  return highest;
}

struct DeepStack {
  static constexpr int kWidth = 16;

  DeepStack(int blocks, int rows, hg::Device device = {}) {
    hg::manual_seed(5);
    input = hg::randn({rows, kWidth}).to(device);
    for (int i = 0; i < blocks; ++i) {
      weights.push_back((hg::randn({4 * kWidth, kWidth}) / 4).to(device).requires_grad_());
      weights.push_back((hg::randn({kWidth, 4 * kWidth}) / 8).to(device).requires_grad_());
    }
    hg::synchronize();
  }

  Tensor loss(Tensor x, Saving saving) const {
    const auto block = [&](const Tensor& from, size_t first) {
      const Tensor hidden = hg::gelu(hg::linear(hg::layer_norm(from, {kWidth}), weights[first]));
      return from + hg::linear(hg::dropout(hidden, 0.25), weights[first + 1]);
    };
    const auto pair = [&](Tensor from, size_t first) {
      for (const size_t next : {first, first + 2}) {
        const bool saves_all = saving == Saving::All || saving == Saving::Offloaded;
        from = saves_all ? block(from, next) : hg::checkpoint(block, from, next);
      }
      return from;
    };
    for (size_t first = 0; first < weights.size(); first += 4) {
      x = saving == Saving::NestedCheckpoints ? hg::checkpoint(pair, x, first)
          : saving >= Saving::Offloaded       ? hg::offload(pair, x, first)
                                              : pair(x, first);
    }
    return x.square().mean();
  }

  /// The loss is read before the backward pass, unless that is compiled with it.
  Tensor gradients(Saving saving, Compiled compiled, hg::CompileOptions options = {}) {
    for (const Tensor& weight : weights) weight.set_grad({});
    hg::manual_seed(7);
    options.fullgraph = true;
    const auto model = hg::compile([&](Tensor x) { return loss(x, saving); }, options);
    const auto step = hg::compile([&](Tensor x) { loss(x, saving).backward(); }, options);
    if (compiled == Compiled::Step) {
      step(input);
    } else {
      const Tensor result = compiled == Compiled::Model ? model(input) : loss(input, saving);
      hg::synchronize();
      result.backward();
    }
    report = (compiled == Compiled::Step ? step.explain() : model.explain());
    Values all;
    for (const Tensor& weight : weights) std::ranges::copy(values(weight.grad()), std::back_inserter(all));
    return hg::tensor(all);
  }

  double peak() const { return peak_in(report); }

  Tensor input;
  std::vector<Tensor> weights;
  std::string report;
};
