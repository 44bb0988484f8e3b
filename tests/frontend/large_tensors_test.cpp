// Tensors past 2^31 elements. The quick tests touch a few pages of one that is past 2^32 too. Those with the tag
// [large] go through all elements, need 5 GiB, and are part of `make test-large`.

#include <sys/mman.h>

#include <numeric>

#include "ir/pointwise.h"
#include "tests/frontend/checks.h"

namespace {

using Integers = std::vector<int64_t>;

constexpr int64_t kColumns = 65'519;
constexpr int64_t kRows = 32'800;      // past 2^31
constexpr int64_t kMoreRows = 65'600;  // past 2^32
constexpr int64_t kCount = kRows * kColumns;
constexpr int64_t kTwoTo31 = int64_t{1} << 31;

Integers integers(const Tensor& tensor) { return tensor.to_vector<int64_t>(); }

/// What a marked element holds: never 0, and not the same 2^31 or 2^32 places on.
int64_t mark_at(int64_t place) { return place % 101 + 1; }

Integers marks_at(Integers places) {
  std::ranges::transform(places, places.begin(), mark_at);
  return places;
}

/// Zeros that take no memory until they are written.
Tensor sparse_zeros(int64_t rows, DType dtype) {
  const size_t bytes = rows * kColumns * element_size(dtype);
  void* const data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(data != MAP_FAILED);
  return hg::from_blob(data, {rows, kColumns}, {kColumns, 1}, dtype, [=] { munmap(data, bytes); });
}

/// Elements by their place in memory, without a kernel.
uint8_t* bytes_of(const Tensor& tensor) { return static_cast<uint8_t*>(tensor.data_ptr()); }

Integers bytes_at(const Tensor& tensor, Integers places) {
  for (int64_t& place : places) place = bytes_of(tensor)[place];
  return places;
}

Tensor marked(int64_t rows, const Integers& places) {
  Tensor matrix = sparse_zeros(rows, DType::UInt8);
  for (const int64_t place : places) bytes_of(matrix)[place] = mark_at(place);
  return matrix;
}

enum class Way : uint8_t { Lazy, Static, Dynamic };

/// `function` of `x`. With dynamic sizes the program is one that was compiled for a small matrix.
Tensor call(Way way, const std::function<Tensor(const Tensor&)>& function, const Tensor& x) {
  if (way == Way::Lazy) return function(x);
  const auto compiled = hg::compile(function, {.fullgraph = true, .dynamic = way == Way::Dynamic, .max_recompiles = 0});
  if (way == Way::Dynamic) compiled(hg::zeros({24, 40}, x.dtype()).clone());
  return compiled(x);
}

/// The corners, and the elements on either side of 2^31.
Integers landmarks(int64_t rows) {
  return {0, kColumns - 1, kTwoTo31 - 1, kTwoTo31, (rows - 1) * kColumns, rows * kColumns - 1};
}

Integers plus(Integers numbers, int64_t term) {
  for (int64_t& number : numbers) number += term;
  return numbers;
}

TEST_CASE("views, gathers and products read far into a tensor") {
  const Way way = GENERATE(Way::Lazy, Way::Static, Way::Dynamic);
  constexpr int64_t kLastRow = (kMoreRows - 1) * kColumns;
  constexpr int64_t kLast = kLastRow + kColumns - 1;
  const Integers places = landmarks(kMoreRows);
  const Tensor x = marked(kMoreRows, places);
  const auto read = [&](const std::function<Tensor(const Tensor&)>& function) {
    return integers(call(way, function, x));
  };
  const auto corners = [](const Tensor& t) {
    return t.as_strided({2, 2}, {(t.size(0) - 1) * t.size(1), t.size(1) - 1});
  };

  CHECK(read([&](const Tensor& t) { return corners(t).t().contiguous() + 1; }) ==
        plus(marks_at({0, kLastRow, kColumns - 1, kLast}), 1));
  CHECK(read([](const Tensor& t) { return t[-1].sum(); }) == Integers{mark_at(kLastRow) + mark_at(kLast)});
  CHECK(read([](const Tensor& t) { return hg::cumsum(t[-1], 0)[-1].clone(); }) ==
        Integers{mark_at(kLastRow) + mark_at(kLast)});
  CHECK(read([](const Tensor& t) { return t.flip({0, 1})[0][0].clone(); }) == marks_at({kLast}));
  CHECK(read([](const Tensor& t) { return hg::matmul(t.narrow(0, -2, 2), hg::ones({t.size(1)}, t.dtype())); }) ==
        Integers{0, mark_at(kLastRow) + mark_at(kLast)});
  CHECK(read([](const Tensor& t) { return hg::index(t.flatten(), {hg::tensor(Integers{0, -1}, {2})}); }) ==
        marks_at({0, kLast}));
  CHECK(read([](const Tensor& t) {
          const Tensor last = hg::tensor(std::vector<int32_t>{-1}, {1});
          return hg::index(t, {last, last});
        }) == marks_at({kLast}));
  CHECK(integers(hg::gather(x.flatten(), 0, hg::tensor(places, {std::ssize(places)}))) == marks_at(places));
}

TEST_CASE("slices and scatters write far into a tensor") {
  const Way way = GENERATE(Way::Lazy, Way::Static, Way::Dynamic);
  constexpr int64_t kEnd = kMoreRows * kColumns;
  const Tensor x = marked(kMoreRows, {kEnd - 1});
  call(way, [](const Tensor& t) { return t[-1].narrow(0, -3, 3).add_(2); }, x);
  CHECK(bytes_at(x, {kEnd - 4, kEnd - 3, kEnd - 1}) == Integers{0, 2, mark_at(kEnd - 1) + 2});
  call(way, [](const Tensor& t) { return t.index_put_({hg::tensor(Integers{-2}, {1})}, 7); }, x);
  CHECK(bytes_at(x, plus({-1, 0, kColumns - 1, kColumns}, kEnd - 2 * kColumns)) == Integers{0, 7, 7, 0});
}

TEST_CASE("a convolution reads far into an image") {
  constexpr int64_t kStride = 4000;
  const Tensor image = sparse_zeros(kRows, DType::BFloat16);
  const Tensor corner = image.narrow(0, (kRows - 2) % kStride, kRows - (kRows - 2) % kStride);
  constexpr uint16_t kThree = 0x4040;
  static_cast<uint16_t*>(image.data_ptr())[(kRows - 1) * kColumns + 64'001] = kThree;
  const Tensor filter = counting({1, 1, 2, 2}).to(DType::BFloat16);
  const Values result = values(hg::conv2d(corner.unsqueeze(0).unsqueeze(0), filter, {}, kStride));
  CHECK(result.back() == 9);
  CHECK(std::ranges::count(result, 0) == std::ssize(result) - 1);
}

/// The uniform float32 at that place of the first draw after `manual_seed(seed)`.
double uniform_at(int64_t seed, int64_t place) {
  const std::array<hg::ir::Literal, 3> key = {{{DType::Int64, seed}, {DType::Int64, 0}, {DType::Int64, place}}};
  return std::ldexp(apply_pointwise(hg::ir::Op::Philox, key, DType::Int64)->bits() & 0xffffff, -24);
}

TEST_CASE("positions and random numbers go on past 2^32") {
  constexpr int64_t kEnd = kMoreRows * kColumns;
  hg::manual_seed(3);
  const auto [positions, numbers] = hg::compile([] {
    return std::tuple(hg::arange(kEnd).narrow(0, -2, 2).clone(),
                      hg::rand({kMoreRows, kColumns})[-1].narrow(0, -2, 2).clone());
  })();
  CHECK(integers(positions) == Integers{kEnd - 2, kEnd - 1});
  CHECK(values(numbers) == Values{uniform_at(3, kEnd - 2), uniform_at(3, kEnd - 1)});
}

TEST_CASE("kernels go through all of a large tensor", "[.large]") {
  const Way way = GENERATE(Way::Static, Way::Dynamic);
  const Integers places = landmarks(kRows);
  const Integers marks = marks_at(places);
  const int64_t total = std::accumulate(marks.begin(), marks.end(), int64_t{0});
  const Tensor x = marked(kRows, places);
  const auto of_x = [&](const std::function<Tensor(const Tensor&)>& function) { return call(way, function, x); };

  SECTION("a map") {
    const Tensor y = of_x([](const Tensor& t) { return t + 1; });
    CHECK(bytes_at(y, places) == plus(marks, 1));
    CHECK(std::count(bytes_of(y), bytes_of(y) + kCount, 1) == kCount - std::ssize(places));
  }
  SECTION("a transposition") {
    Integers turned = places;
    for (int64_t& place : turned) place = place % kColumns * kRows + place / kColumns;
    CHECK(bytes_at(of_x([](const Tensor& t) { return t.t().contiguous(); }), turned) == marks);
  }
  SECTION("reductions") {
    CHECK(integers(of_x([](const Tensor& t) { return (t + 1).sum(); })) == Integers{kCount + total});
    CHECK(integers(of_x([](const Tensor& t) { return t.amax({1}); })).back() == std::max(marks[4], marks[5]));
    CHECK(integers(of_x([](const Tensor& t) { return t.amax({0}); }))[kTwoTo31 % kColumns] == mark_at(kTwoTo31));
    bytes_of(x)[kCount - 7] = 200;
    CHECK(integers(of_x([](const Tensor& t) { return t.argmax(); })) == Integers{kCount - 7});
  }
  SECTION("a concatenation") {
    const Tensor y = of_x([](const Tensor& t) { return hg::cat({t, t.narrow(0, 0, 1)}); });
    CHECK(bytes_at(y, places) == marks);
    CHECK(bytes_at(y, {kCount, kCount + kColumns - 1}) == marks_at({0, kColumns - 1}));
  }
  SECTION("a scan") {
    const Tensor y = of_x([](const Tensor& t) { return hg::cumsum(t.flatten(), 0, DType::UInt8); });
    Integers running = marks;
    std::partial_sum(marks.begin(), marks.end(), running.begin(), [](int64_t a, int64_t b) { return (a + b) % 256; });
    CHECK(bytes_at(y, places) == running);
  }
  SECTION("a gather of rows") {
    const Tensor y =
        of_x([](const Tensor& t) { return hg::index_select(t, 0, t.size(0) - 1 - hg::arange(t.size(0))); });
    CHECK(bytes_at(y, {0, kColumns - 1, kCount - 1}) == Integers{marks[4], marks[5], marks[1]});
  }
  SECTION("positions") {
    const Tensor y = of_x([](const Tensor& t) { return (hg::arange(t.numel()) >> 26).to(DType::UInt8); });
    CHECK(bytes_at(y, {kTwoTo31 - 1, kTwoTo31, kCount - 1}) == Integers{31, 32, 32});
  }
  SECTION("a matmul of it") {
    const Tensor y = of_x([](const Tensor& t) { return hg::matmul(t, hg::ones({t.size(1), 2}, t.dtype())); });
    CHECK(integers(y).back() == marks[4] + marks[5]);
  }
  SECTION("a matmul that makes one") {
    const Tensor y = of_x([](const Tensor& t) { return hg::matmul(t.narrow(1, 0, 2), t.narrow(0, 0, 2)); });
    CHECK(bytes_at(y, {kColumns - 1, kCount - 2, kCount - 1}) ==
          Integers{marks[0] * marks[1] % 256, 0, marks[4] * marks[1] % 256});
  }
}

TEST_CASE("random numbers fill a large tensor", "[.large]") {
  hg::manual_seed(5);
  const Tensor y = hg::compile([] { return (hg::rand({kRows, kColumns}) * 256).to(DType::UInt8); })();
  for (const int64_t place : landmarks(kRows))
    CHECK(bytes_of(y)[place] == static_cast<int>(uniform_at(5, place) * 256));
}

}  // namespace
