// Mistakes throw an Error with the op, the values and the caller's line, and the process carries on.

#include "tests/frontend/checks.h"

TEST_CASE("wrong shapes and dtypes are refused at once") {
  const Tensor x = counting({2, 3});
  const Tensor labels = hg::arange(3);
  CHECK_ERROR(hg::matmul(x, x), "matmul: cannot multiply f32[2, 3] by f32[2, 3]: inner sizes 3 and 2 differ");
  CHECK_ERROR(x.matmul(labels), "matmul: cannot multiply f32[2, 3] by i64[3]: their dtypes differ");
  CHECK_ERROR(x + x.t(), "add: cannot broadcast the shapes [2, 3] and [3, 2] together");
  CHECK_ERROR(labels += 0.5, "add_: cannot write the result f32[3] into i64[3]");
  CHECK_ERROR(x[2], "select: index 2 is out of range for dimension 0 of f32[2, 3]");
  CHECK_ERROR(x[0] = x, "copy_: cannot broadcast f32[2, 3] to the shape [3]");
  CHECK_ERROR(x.sum(2), "sum: dimension 2 is out of range [-2, 1]");
  CHECK_ERROR(x.view({4, -1}), "view: the shape [4, -1] does not suit f32[2, 3]");
  CHECK_ERROR(x.t().view({6}), "view: f32[3, 2] with strides [1, 3] cannot be viewed as [6]; use reshape");
  CHECK_ERROR(x.item<float>(), "item: needs a tensor of one element, not f32[2, 3]");
  CHECK_ERROR(hg::zeros({-1}), "zeros: the shape [-1] has a negative size");
  CHECK_ERROR(hg::cat({x, x.t()}), "cat: cannot join f32[2, 3] and f32[3, 2] along dimension 0");
  CHECK_ERROR(hg::softmax(labels, 0), "softmax: needs a floating-point tensor, not i64[3]");
  CHECK_ERROR(hg::embedding(x, x), "embedding: indices must be i32 or i64, not f32[2, 3]");
  CHECK_ERROR(hg::relu(Tensor()), "relu: the tensor is undefined");
  CHECK_ERROR(x.to(DType::Int8).fill_(300), "fill_: 300 does not fit in i8");
  CHECK_ERROR(hg::cross_entropy(x, labels),
              "cross_entropy: the input f32[2, 3] needs a target of shape [2], not i64[3]");
  CHECK_THAT(error_of([&] { x & x; }), ContainsSubstring("f32[2, 3]") && ContainsSubstring(this_line()));
  CHECK(x.sum().item<int>() == 15);
}

TEST_CASE("wrong windows are refused at once") {
  const Tensor image = counting({1, 2, 4, 4});
  const Tensor weight = counting({3, 2, 3, 3});
  const auto check = [](const std::function<void()>& mistake, hg::Location where = hg::Location::current()) {
    CHECK_THAT(error_of(mistake), ContainsSubstring(this_line(where)));
  };
  check([&] { hg::conv2d(image, counting({3, 1, 3, 3})); });
  check([&] { hg::conv2d(image, counting({3, 2, 5, 5})); });
  check([&] { hg::conv2d(image, weight, counting({2})); });
  check([&] { hg::conv2d(image, weight, {}, 0); });
  check([&] { hg::conv2d(image, weight, {}, 1, -1); });
  check([&] { hg::conv2d(image, weight, {}, 1, 0, 1, 0); });
  check([&] { hg::conv2d(image, weight.to(DType::Float64)); });
  check([&] { hg::conv_transpose2d(image, weight); });
  check([&] { hg::max_pool2d(image, 5); });
  check([&] { hg::avg_pool2d(image, 2, 2, 2); });
  check([&] { hg::group_norm(image, 3); });
  check([&] { hg::group_norm(image, 0); });
  check([&] { hg::interpolate(image, {2, 2}, {}, "linear"); });
  check([&] { hg::interpolate(image.slice(2, 0, 0), {2, 2}); });
}

TEST_CASE("a setting that would have no effect is refused, as in PyTorch") {
  const Tensor x = counting({1, 2, 4});
  CHECK_ERROR(hg::pad(x, {1, 1}, "reflect", 3), R"(pad: a value has no meaning for "reflect")");
  CHECK_ERROR(hg::interpolate(x, {2}, {}, "area", true), R"(interpolate: align_corners has no meaning for "area")");
  const std::string probabilities = "cross_entropy: ignore_index has no meaning for the probabilities f32[1, 2, 4]";
  CHECK_ERROR(hg::cross_entropy(x, x, {}, 1), probabilities);
  const std::string smoothing = "cross_entropy: label_smoothing must be between 0 and 1, not nan";
  CHECK_ERROR(hg::cross_entropy(x, x, {}, -100, "mean", NAN), smoothing);
  CHECK_ERROR(hg::nn::Dropout(NAN), "Dropout: the probability must be between 0 and 1, not nan");
  const std::string dropout = "MultiheadAttention: the dropout must be between 0 and 1, not -1";
  CHECK_ERROR(hg::nn::MultiheadAttention(4, 2, {.dropout = -1}), dropout);
}

TEST_CASE("a compiled function reports the line inside it") {
  std::string line;
  const auto f = hg::compile([&](Tensor x, Tensor index) { return line = this_line(), x.index_select(0, index) + 1; });
  const Tensor x = counting({3});
  const std::string message = error_of([&] { f(x, hg::tensor({0, 3})); });
  CHECK(message == "index_select: index 3 is out of range for size 3 " + line);
  CHECK(values(f(x, hg::tensor({0, 2}))) == Values{1, 3});
}

TEST_CASE("an op that fails late spoils only what depends on it") {
  const Tensor x = counting({3});
  const auto [bad, line] = std::pair(x.gather(0, hg::tensor({-1})), this_line());
  const Tensor derived = bad + 1;
  const Tensor good = x * 2;
  CHECK(values(good) == Values{0, 2, 4});
  for (const Tensor& spoiled : {derived, bad, derived}) {
    CHECK(error_of([&] { values(spoiled); }) == "gather: index -1 is out of range for size 3 " + line);
  }
  CHECK_ERROR(values(hg::arange(3) % hg::arange(3)), "remainder: integer division by zero");
}

TEST_CASE("a write that fails is reported once and leaves the old values") {
  const Tensor x = counting({3});
  const auto write = [&] { x.index_put_({hg::tensor({0, 9})}, 50); };
  x.add_(1);
  write();
  CHECK_THAT(error_of([&] { values(x); }), ContainsSubstring("index_put_: index 9 is out of range for size 3"));
  CHECK(values(x) == Values{1, 2, 3});
  CHECK_THROWS_AS(hg::compile(write)(), hg::Error);
  CHECK(values(x) == Values{1, 2, 3});
}

TEST_CASE("running out of memory is an error like any other") {
  const Tensor small = counting({2}) + 1;
  const Tensor huge = hg::arange(int64_t{1} << 50);
  CHECK_THAT(error_of([&] { huge[0].item<int>(); }), ContainsSubstring("arange: out of memory"));
  CHECK(values(small) == Values{1, 2});
}
