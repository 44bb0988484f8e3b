#pragma once

#include "tests/frontend/checks.h"

/// A test that calls this runs twice: with all its functions as they are, and with all of them compiled whole.
struct BothWays {
  template <class F>
  auto operator()(const F& function, hg::CompileOptions options = {}) const {
    using Wrapped = decltype(std::function(function));
    options.fullgraph = true;
    return compiles ? Wrapped(hg::compile(function, options)) : Wrapped(function);
  }

  bool compiles = GENERATE(false, true);
};

inline Tensor leaf(std::initializer_list<double> elements) { return hg::tensor(elements).requires_grad_(); }

/// In float64, between -1 and 1, and in no pattern.
inline Tensor wavy(const hg::Sizes& sizes, double phase = 0) {
  Values elements = values(counting(sizes));
  for (double& element : elements) element = std::sin(element * element * 0.7 + element + 1 + phase);
  return hg::tensor(elements, sizes);
}
