#include "ir/loop_builder.h"

#include "tests/catch.h"

namespace hagane::ir::loop {
namespace {

const std::vector kTwoFloatBuffers = {DType::Float32, DType::Float32};

std::string finish_and_print(Builder& emit) {
  const Function function = std::move(emit).finish(1);
  verify(function);
  return to_string(function);
}

TEST_CASE("each part of an address is computed once, in the outermost loop that knows it") {
  Builder emit(kTwoFloatBuffers);
  const Expr rows = Expr::symbol(0);
  const Expr width = Expr::symbol(1);
  emit.loop(rows, [&](const Expr& row) {
    emit.loop(width, [&](const Expr& column) {
      const Expr index = column + (row + 1) * width;
      emit.store(emit.buffer(1), index + 8, emit.load(emit.buffer(0), index, 8));
    });
  });
  CHECK(finish_and_print(emit) == R"(function(b0: f32, b1: f32) tasks 1, scratch 0 bytes {
  for i0 < s0 {
    %0: i64 = mul s1, i0
    %1: i64 = add s1, %0
    for i1 < s1 {
      %2: i64 = add %1, i1
      %3: f32x8 = load b0[%2]
      store f32x8 b1[%2 + 8] = %3
    }
  }
}
)");
}

TEST_CASE("arithmetic leaves a loop but loads stay, and unused values go") {
  Builder emit(kTwoFloatBuffers);
  const Value outside = emit.load(emit.buffer(0), 0);
  emit.loop(4, [&](const Expr& i) {
    emit.apply(Op::Neg, {emit.load(emit.buffer(0), 2)});
    emit.set_origin({"square", "/home/me/model\n.cpp", 41});
    const Value square = emit.apply(Op::Mul, {outside, outside});
    emit.store(emit.buffer(1), i, emit.apply(Op::Add, {square, emit.load(emit.buffer(0), 1)}));
  });
  CHECK(finish_and_print(emit) == R"(function(b0: f32, b1: f32) tasks 1, scratch 0 bytes {
  %0: f32 = load b0[0]
  // square (model?.cpp:41)
  %1: f32 = mul %0, %0
  for i0 < 4 {
    %2: f32 = load b0[1]
    %3: f32 = add %1, %2
    store f32 b1[i0] = %3
  }
}
)");
}

TEST_CASE("integer identities fold, and those that floats break do not") {
  Builder emit(std::vector{DType::Int32, DType::Float32});
  for (const int buffer : {0, 1}) {
    const Value x = emit.load(emit.buffer(buffer), 0);
    const Value zero = emit.constant({x.type.dtype, 0});
    CHECK((emit.apply(Op::Add, {zero, x}).id == x.id) == (buffer == 0));
    CHECK((emit.apply(Op::Mul, {x, zero}).id == zero.id) == (buffer == 0));
    CHECK(emit.apply(Op::Sub, {zero, x}).id == emit.apply(Op::Sub, {zero, x}).id);
  }
}

TEST_CASE("loops and branches that are decided leave no trace") {
  Builder emit(kTwoFloatBuffers);
  const auto mark = [&](int place) { emit.store(emit.buffer(0), place, emit.constant({DType::Float32, 1})); };
  emit.loop(0, [&](const Expr&) { mark(0); });
  emit.loop(1, [&](const Expr& i) { mark(1 + static_cast<int>(i.constant())); });
  emit.if_less(Expr::symbol(0), Expr::symbol(0) + 1, [&] { mark(2); }, [&] { mark(3); });
  emit.if_less(Expr::symbol(0), 0, [&] { mark(4); }, [&] { mark(5); });
  CHECK(finish_and_print(emit) == R"(function(b0: f32, b1: f32) tasks 1, scratch 0 bytes {
  store f32 b0[1] = 1
  store f32 b0[2] = 1
  store f32 b0[5] = 1
}
)");
}

TEST_CASE("evenly spaced lanes need no vector of indices") {
  Builder emit(kTwoFloatBuffers);
  const Expr lane = emit.variable(emit.ramp(DType::Int64, 4), 4);
  const Expr stride = Expr::symbol(0);
  emit.store(emit.buffer(1), lane + stride, emit.load(emit.buffer(0), (lane + 1) * stride + 3, 4));
  CHECK(finish_and_print(emit) == R"(function(b0: f32, b1: f32) tasks 1, scratch 0 bytes {
  %0: f32x4 = load b0[s0 + 3 step s0]
  store f32x4 b1[s0] = %0
}
)");
}

TEST_CASE("a value cannot be used after its loop") {
  Builder emit(kTwoFloatBuffers);
  Value inside;
  emit.loop(4, [&](const Expr& i) { inside = emit.load(emit.buffer(0), i); });
  CHECK_THROWS_WITH(emit.apply(Op::Neg, {inside}), ContainsSubstring("outside the loop"));
  emit.store(emit.buffer(1), 0, inside);
  CHECK_THROWS_WITH(finish_and_print(emit), ContainsSubstring("not known"));
}

TEST_CASE("the verifier refuses operands of the wrong type") {
  Builder emit(kTwoFloatBuffers);
  const Value x = emit.load(emit.buffer(0), 0, 4);
  const Value integers = emit.ramp(DType::Int32, 4);
  const Memory out = emit.buffer(1);
  SECTION("stored") { emit.store(out, 0, integers); }
  SECTION("added") { emit.store(out, 0, emit.apply(Op::Add, {integers, x})); }
  SECTION("as a mask") { emit.store(out, 0, x, integers); }
  SECTION("picked") { emit.store(out, 0, emit.shuffle(x, x, {0, 8})); }
  CHECK_THROWS_WITH(finish_and_print(emit), ContainsSubstring("cannot take"));
}

}  // namespace
}  // namespace hagane::ir::loop
