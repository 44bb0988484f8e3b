#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

namespace hagane::testing {

/// The text of a step of descent with momentum, at a rate for each parameter.
inline std::string descent(const std::vector<std::string>& shapes) {
  std::string text = fmt::format("input rates : f32[{}]\n", shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    text += fmt::format(R"(
      input w{0} : f32[{1}]; input g{0} : f32[{1}]; input m{0} : f32[{1}]
      rate{0} = strided(rates, offset={0}, shape=[{1}], strides=[{2}])
      speed{0} = add(mul(m{0}, 0.5), g{0})
      update m{0} = speed{0}
      update w{0} = sub(w{0}, mul(speed{0}, rate{0})))",
                        i, shapes[i], std::ranges::count(shapes[i], ',') > 0 ? "0, 0" : "0");
  }
  return text;
}

}  // namespace hagane::testing
