#pragma once

#include <stdexcept>

namespace hagane {

/// Everything Hagane throws. The message gives the op, the offending values and the caller's source line.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace hagane
