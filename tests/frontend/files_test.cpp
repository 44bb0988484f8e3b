// safetensors and .npy files. test_parity.py also exchanges safetensors with the library that defines it.

#include <fstream>

#include "tests/frontend/checks.h"

namespace {

std::string contents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void write_file(const std::string& path, const std::string& bytes) { std::ofstream(path, std::ios::binary) << bytes; }

/// The length of the header, in `width` bytes, and then the header.
std::string with_length(const std::string& header, size_t width) {
  return static_cast<char>(header.size()) + std::string(width - 1, '\0') + header;
}

hg::StateDict samples() {
  hg::StateDict tensors = {{"scalar", hg::tensor(2.5)},
                           {"empty", hg::zeros({0, 2})},
                           {"strided", counting({3, 4}).t().slice(0, 1)},
                           {"repeated", counting({2}).expand({2, 2})}};
  for (int i = 0; i <= static_cast<int>(DType::Float64); ++i) {
    const auto dtype = static_cast<DType>(i);
    tensors[std::string(hg::to_string(dtype))] = counting({3}).to(dtype);
  }
  return tensors;
}

bool same(const Tensor& a, const Tensor& b) { return a.dtype() == b.dtype() && close(a, b, 0); }

}  // namespace

TEST_CASE("tensors of every dtype and layout come back from files") {
  const ScratchFolder folder;
  const std::string path = folder.path / "tensors";
  const hg::StateDict tensors = samples();
  hg::save_safetensors(tensors, path, {{"step", "7"}});
  CHECK(hg::load_safetensors_metadata(path).at("step") == "7");
  const hg::StateDict loaded = hg::load_safetensors(path);
  CHECK(loaded.size() == tensors.size());
  for (const auto& [name, tensor] : tensors) {
    INFO(name);
    CHECK(same(loaded.at(name), tensor));
    if (tensor.dtype() == DType::BFloat16) continue;
    hg::save_npy(tensor, path);
    CHECK(same(hg::load_npy(path), tensor));
  }
}

TEST_CASE("a .npy file in Fortran order gives a tensor with those strides") {
  const ScratchFolder folder;
  const std::string path = folder.path / "columns.npy";
  hg::save_npy(counting({2, 3}), path);
  std::string bytes = contents(path);
  write_file(path, bytes.replace(bytes.find("False"), 5, "True "));
  CHECK(same(hg::load_npy(path), counting({3, 2}).t()));
  CHECK(hg::load_npy(path).strides() == hg::Sizes{1, 2});
}

TEST_CASE("a file cut at any byte is refused") {
  const ScratchFolder folder;
  const std::string path = folder.path / "cut";
  const bool is_npy = GENERATE(false, true);
  is_npy ? hg::save_npy(counting({2, 2}), path) : hg::save_safetensors({{"x", counting({2, 2})}}, path);
  const std::string whole = contents(path);
  for (size_t length = 0; length < whole.size(); ++length) {
    write_file(path, whole.substr(0, length));
    const std::string message = error_of([&] { is_npy ? void(hg::load_npy(path)) : void(hg::load_safetensors(path)); });
    CHECK_THAT(message, ContainsSubstring(path) && ContainsSubstring("files_test.cpp:"));
  }
}

TEST_CASE("a file that contradicts itself is refused") {
  const ScratchFolder folder;
  const std::string path = folder.path / "wrong";
  const auto safetensors_error = [&](const std::string& header) {
    write_file(path, with_length(header, 8) + std::string(8, '\0'));
    return error_of([&] { hg::load_safetensors(path); });
  };
  const std::string a = R"("a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]})";
  CHECK(safetensors_error("{" + a + "}") == "nothing was thrown");
  for (const auto& [header, complaint] : std::map<std::string, std::string>{
           {"{" + a + "," + a + "}", "repeats"},
           {"{" + a, "not valid JSON"},
           {"{}", "8 bytes follow the last tensor"},
           {"{" + a + R"(,"b":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}})", "overlaps"},
           {R"({"a":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}})", "needs 12 bytes, but its offsets span 8"},
           {R"({"a":{"dtype":"F32","shape":[-2],"data_offsets":[0,8]}})", "a negative number"},
           {R"({"a":{"dtype":"C64","shape":[1],"data_offsets":[0,8]}})", "unsupported dtype"},
           {R"({"a":{"dtype":"F32","shape":[4611686018427387906],"data_offsets":[0,8]}})", "overflows"}}) {
    CHECK_THAT(safetensors_error(header), ContainsSubstring(complaint));
  }
  for (const auto& [header, complaint] : std::map<std::string, std::string>{
           {"{'descr': '<f4', 'fortran_order': False, 'shape': (1,)}", "needs 4 bytes, but 8 follow"},
           {"{'descr': '|O', 'fortran_order': False, 'shape': (1,)}", "unsupported dtype"},
           {"{'descr': '<f4', 'shape': (2,)}", "lacks"},
           {"{'descr': '<f4', 'fortran_order': False, 'shape': (-2,)}", "malformed"}}) {
    write_file(path, std::string("\x93NUMPY\x01\x00", 8) + with_length(header, 2) + std::string(8, '\0'));
    CHECK_THAT(error_of([&] { hg::load_npy(path); }), ContainsSubstring(complaint));
  }
  CHECK_ERROR(hg::load_npy(path + "2"), "load_npy: " + path + "2: cannot open the file: No such file or directory");
}

TEST_CASE("a save that fails halfway leaves the old file and nothing else") {
  const ScratchFolder folder;
  const std::string path = folder.path / "model.safetensors";
  hg::save_safetensors({{"a", counting({2})}}, path);
  const std::string before = contents(path);
  const Tensor failing = counting({2}).gather(0, hg::tensor({5}));
  CHECK_THROWS_AS(hg::save_safetensors({{"a", counting({9})}, {"b", failing}}, path), hg::Error);
  CHECK_THAT(error_of([&] { hg::save_npy(hg::ones({1}, DType::BFloat16), path); }), ContainsSubstring("no bf16"));
  CHECK(contents(path) == before);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path), {}) == 1);
}
