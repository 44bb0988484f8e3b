#include "ir/region.h"

#include <set>

#include "ir/array.h"
#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/dice.h"

namespace hagane::testing {

TEST_CASE("what is proved about a region holds when its places are counted out") {
  constexpr int64_t kCount = 48;
  Dice dice(1);
  int one_to_one = 0;
  int blocks = 0;
  for (int round = 0; round < 5000; ++round) {
    ir::Region region = {dice.below(16), {}, {}};
    for (int64_t axis = dice.below(4); axis > 0; --axis) {
      region.shape.emplace_back(dice.between(1, 4));
      region.strides.emplace_back(dice.among({-4, -1, 0, 1, 1, 2, 3, 4, 5, 6, 8, 12, 24}));
    }
    const auto places =
        ir::positions(region.offset.constant(), evaluate(region.shape, {}), evaluate(region.strides, {}));
    if (std::ranges::min(places) < 0 || std::ranges::max(places) >= kCount) continue;
    if (is_one_to_one(region)) {
      ++one_to_one;
      REQUIRE(std::set(places.begin(), places.end()).size() == places.size());
    }

    const std::optional<ir::Block> block = as_block(region, kCount);
    if (!block) continue;
    ++blocks;
    ir::Graph graph;
    const ir::Term all = iota(ir::Term(graph, {}), {kCount}, 0);
    const ir::Term read = block->read(all, region.shape);
    ir::Term sliced = reshape(all, block->frame);
    for (int axis = 0; axis < sliced.rank(); ++axis)
      sliced = slice(sliced, axis, block->starts[axis], block->sizes[axis]);
    graph.outputs = {{"read", read.value()}, {"arranged", block->arrange(read).value()}, {"sliced", sliced.value()}};
    const std::vector<ir::Array> results = run_interpreted(graph, {});
    REQUIRE(elements_of(results[0]) == std::vector<double>(places.begin(), places.end()));
    REQUIRE(elements_of(results[1]) == elements_of(results[2]));
  }
  CHECK(blocks > 1000);
  CHECK(one_to_one > blocks);
}

}  // namespace hagane::testing
