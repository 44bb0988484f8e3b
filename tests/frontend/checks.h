// What the tests of the C++ API say about tensors and errors.
#pragma once

#include <hagane/hagane.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>

#include "tests/catch.h"

namespace hg = hagane;
using hg::DType;
using hg::Size;
using hg::Tensor;

using Values = std::vector<double>;

inline Values values(const Tensor& tensor) { return tensor.to_vector<double>(); }

/// 0, 1, 2 and so on as float32, already in memory.
inline Tensor counting(const hg::Sizes& sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes.vec()) count *= size;
  std::vector<float> elements;
  for (int64_t i = 0; i < count; ++i) elements.push_back(static_cast<float>(i));
  return hg::tensor(elements, sizes);
}

/// Compared on the host, so that no compiled code judges itself.
inline bool close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-5) {
  const auto near = [&](double a, double b) { return std::abs(a - b) <= tolerance * (1 + std::abs(b)); };
  const Values left = values(actual);
  const Values right = values(expected);
  return actual.sizes() == expected.sizes() && std::equal(left.begin(), left.end(), right.begin(), near);
}

/// The message of the Error that `action` throws.
inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const hg::Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

/// How messages name the line that calls this: "(views_test.cpp:12)".
inline std::string this_line(hg::Location where = hg::Location::current()) {
  return "(" + std::filesystem::path(where.file_name()).filename().string() + ":" + std::to_string(where.line()) + ")";
}

/// Checks the whole message of a statement's error, which ends in the statement's own line.
#define CHECK_ERROR(statement, message) CHECK(error_of([&] { statement; }) == std::string(message) + " " + this_line())

/// An empty folder for as long as it lives.
struct ScratchFolder {
  ScratchFolder() { std::filesystem::create_directory(path); }
  ~ScratchFolder() { std::filesystem::remove_all(path); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::filesystem::path path = std::filesystem::temp_directory_path() / ("hagane-test-" + std::to_string(getpid()));
};
