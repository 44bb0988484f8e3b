// These hold in a world of any size. test_launched.py runs them under mpirun.

#include <hagane/distributed.h>
#include <sched.h>

#include "ir/collective.h"
#include "passes/optimize.h"
#include "passes/plan.h"
#include "runtime/distributed/job.h"
#include "runtime/distributed/reduce.h"
#include "tests/frontend/checks.h"

namespace {

namespace dist = hg::distributed;
namespace ir = hg::ir;
namespace job = hg::runtime::distributed;
using dist::ReduceOp;

/// What that rank has. Its elements are exact in every dtype.
Values numbers_of(int rank, int64_t count) {
  Values numbers;
  for (int64_t i = 0; i < count; ++i) numbers.push_back(static_cast<double>((i + 2 * rank) % 4));
  return numbers;
}

Values reduced(ReduceOp op, int64_t count) {
  Values total = numbers_of(0, count);
  for (int rank = 1; rank < dist::world_size(); ++rank) {
    std::ranges::transform(total, numbers_of(rank, count), total.begin(), [&](double a, double b) {
      return op == ReduceOp::Sum       ? a + b
             : op == ReduceOp::Product ? a * b
             : op == ReduceOp::Min     ? std::min(a, b)
                                       : std::max(a, b);
    });
  }
  return total;
}

Tensor own(int64_t count, DType dtype = DType::Float32) {
  return hg::tensor(numbers_of(dist::rank(), count)).to(dtype);
}

/// 1 + 2 + ... for the ranks.
double triangle() { return dist::world_size() * (dist::world_size() + 1) / 2.0; }

TEST_CASE("all_reduce has every reduction in every dtype, at sizes that do not divide") {
  const DType dtype =
      GENERATE(DType::UInt8, DType::Int16, DType::Int64, DType::Float16, DType::BFloat16, DType::Float32);
  for (const ReduceOp op : {ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max})
    CHECK(values(all_reduce(own(7001, dtype), op)) == reduced(op, 7001));
}

TEST_CASE("collectives take views, numbers, bools, NaN and nothing") {
  const int rank = dist::rank();
  const int last = dist::world_size() - 1;
  CHECK(close(dist::all_reduce(counting({2, 3}).t()), counting({2, 3}).t() * (last + 1)));
  CHECK(dist::all_reduce(hg::full({}, rank + 0.0), ReduceOp::Avg).item<double>() == last / 2.0);
  CHECK(values(dist::all_reduce(hg::tensor(std::vector{rank, -1}) == last)) == Values{1, 0});
  CHECK(std::isnan(dist::all_reduce(hg::full({}, rank == 0 ? NAN : 1.0), ReduceOp::Max).item<double>()));
  CHECK(dist::all_gather(hg::zeros({2, 0})).sizes().vec() == std::vector<int64_t>{2 * (last + 1), 0});
  CHECK(values(dist::all_gather(hg::full({}, rank))) == values(counting({last + 1})));
  CHECK(values(dist::broadcast(own(5), last)) == numbers_of(last, 5));
  dist::barrier();
}

TEST_CASE("16-bit sums round once, as a Literal does") {
  const DType dtype = GENERATE(DType::Float16, DType::BFloat16);
  std::array<std::vector<uint16_t>, 3> terms;
  std::vector<const std::byte*> sources;
  for (uint32_t term = 0; term < terms.size(); ++term) {
    for (uint32_t bits = 0; bits < 1 << 16; ++bits) terms[term].push_back(bits + term * (bits * 2654435761U >> 21));
    sources.push_back(reinterpret_cast<const std::byte*>(terms[term].data()));
  }
  std::vector<uint16_t> sums(1 << 16);
  job::reduce(ir::Collective::Reduction::Sum, dtype, sources, 1 << 16, reinterpret_cast<std::byte*>(sums.data()));
  int wrong = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    const auto term = [&](int number) {
      return static_cast<float>(ir::Literal::load(dtype, &terms[number][i]).real());
    };
    const ir::Literal expected(dtype, double{term(0) + term(1) + term(2)});
    const ir::Literal actual = ir::Literal::load(dtype, &sums[i]);
    if (actual != expected && !(std::isnan(actual.real()) && std::isnan(expected.real()))) ++wrong;
  }
  CHECK(wrong == 0);
}

TEST_CASE("gradients are those of the sum of the ranks' losses") {
  const bool is_compiled = GENERATE(false, true);
  const int ranks = dist::world_size();
  const int rank = dist::rank();
  const auto gradient = [&](const std::function<Tensor(Tensor)>& collective) {
    const Tensor x = hg::ones({2 * ranks}).requires_grad_();
    const Tensor y = is_compiled ? hg::compile([&](Tensor input) { return collective(input); }, {.fullgraph = true})(x)
                                 : collective(x);
    y.backward((counting(y.sizes()) + 1) * (rank + 1));
    return x.grad();
  };
  const Tensor steps = counting({2 * ranks}) + 1;
  CHECK(close(gradient([](Tensor x) { return dist::all_reduce(x, ReduceOp::Avg); }), steps * triangle() / ranks));
  CHECK(close(gradient([](Tensor x) { return dist::all_gather(x); }), (steps + 2 * ranks * rank) * triangle()));
  CHECK(close(gradient([](Tensor x) { return dist::broadcast(x); }), steps * (rank == 0 ? triangle() : 0)));
  const Tensor parts = (counting({ranks, 1}) + 1) * (counting({2}) + 1) / ranks;
  CHECK(close(gradient([](Tensor x) { return dist::reduce_scatter(x, ReduceOp::Avg); }), parts.flatten()));
}

TEST_CASE("a collective can be differentiated twice") {
  const double ranks = dist::world_size();
  const Tensor x = hg::ones({1}).requires_grad_();
  const Tensor slope = hg::autograd::grad({dist::all_reduce(x).square()}, {x}, {.create_graph = true})[0];
  slope.backward();
  CHECK(slope.item<double>() == 2 * ranks * ranks);
  CHECK(x.grad().item<double>() == 2 * ranks * ranks);
}

TEST_CASE("independent collectives go as one bucket, and still meet a rank that sends them singly") {
  const auto three = [](Tensor a, Tensor b) {
    const Tensor first = dist::all_reduce(a) * 2;
    return std::vector{first, dist::all_reduce(b), dist::all_reduce(a + 1)};
  };
  const auto compiled = hg::compile(three, {.fullgraph = true});
  const bool is_alike = GENERATE(true, false);
  const Tensor a = own(1001) / 7;
  const Tensor b = own(2, DType::Int64);
  const std::vector<Tensor> expected = three(a, b);
  const int64_t before = job::statistics().rounds;
  const std::vector<Tensor> results = is_alike || dist::rank() > 0 ? compiled(a, b) : three(a, b);
  CHECK(job::statistics().rounds - before == (dist::world_size() == 1 ? 0 : is_alike ? 1 : 3));
  for (size_t i = 0; i < expected.size(); ++i) CHECK(values(results[i]) == values(expected[i]));
}

TEST_CASE("a compiled collective runs where its result is unused, or equal to another's") {
  const int rank = dist::rank();
  const auto f = hg::compile([&](Tensor x) {
    const Tensor unused = dist::all_reduce(x);
    const Tensor first = dist::broadcast(x);
    const Tensor second = dist::broadcast(rank == 0 ? x * 10 : x);
    return rank == 0 ? first + second + 0 * unused : first + second;
  });
  for (const int64_t size : {3, 4, 5}) CHECK(close(f(hg::full({size}, rank + 1.0)), hg::full({size}, 11.0)));
  CHECK(f.compile_count() == 2);
}

TEST_CASE("groups communicate among themselves") {
  const dist::ProcessGroup group = dist::ProcessGroup().split(dist::rank() % 2);
  Values members;
  for (int rank = dist::rank() % 2; rank < dist::world_size(); rank += 2) members.push_back(rank);
  CHECK(group.rank() == dist::rank() / 2);
  CHECK(values(dist::all_gather(hg::full({}, dist::rank()), group)) == members);
  CHECK(dist::local_rank() == dist::rank());
}

TEST_CASE("ranks that may run on the same CPUs share them") {
  cpu_set_t mask;
  REQUIRE(sched_getaffinity(0, sizeof(mask), &mask) == 0);
  const int share = std::max(CPU_COUNT(&mask) / dist::world_size(), 1);
  CHECK(hg::get_num_threads() == share);
}

TEST_CASE("collectives refuse what they cannot do") {
  const Tensor x = hg::ones({2}).requires_grad_();
  const std::string ranks = std::to_string(dist::world_size());
  CHECK_ERROR(std::ignore = dist::broadcast(x, -1), "broadcast: there is no rank -1 among " + ranks);
  CHECK_ERROR(std::ignore = dist::reduce_scatter(x[0]),
              "reduce_scatter: cannot cut the first dimension of f32[] into " + ranks + " equal parts");
  CHECK_ERROR(std::ignore = dist::all_reduce(own(1, DType::Int64), ReduceOp::Avg),
              "all_reduce: cannot average i64[1]; convert it to a floating-point dtype");
  CHECK_ERROR(dist::all_reduce(x, ReduceOp::Max).sum().backward(),
              "all_reduce: has a derivative only with Sum and Avg");
  CHECK_ERROR(dist::set_timeout(0), "set_timeout: the timeout must be above 0 seconds, not 0");
}

TEST_CASE("the ranks' loaders deal out each batch of one loader") {
  const auto batches = [](int64_t size, hg::DistributedSampler sampler) {
    std::vector<Values> all;
    hg::DataLoader loader({counting({13})}, {.batch_size = size, .shuffle = true, .prefetch = 0, .sampler = sampler});
    for (const auto& batch : loader) all.push_back(values(batch[0]));
    return all;
  };
  const std::vector<Values> whole = batches(6, {});
  for (int rank = 0; rank < 3; ++rank) {
    const Values last = {rank == 0 ? whole[2][0] : whole[0][rank - 1]};
    CHECK(batches(2, {rank, 3}) ==
          std::vector<Values>{{whole[0][rank], whole[0][rank + 3]}, {whole[1][rank], whole[1][rank + 3]}, last});
  }
}

/// A graph of large matrices, in which each collective follows the one before.
struct Sketch {
  const ir::TensorType matrix = {DType::Float32, {512, 512}};
  ir::Graph graph = {};
  ir::Value token = graph.add_input("token", {DType::Int64, {}});

  ir::Value input() { return graph.add_input("x" + std::to_string(graph.size()), matrix); }
  ir::Value product(ir::Value a, ir::Value b) { return graph.add(ir::Op::Matmul, {a, b}); }
  void give(ir::Value value) { graph.outputs.push_back({"y" + std::to_string(graph.outputs.size()), value}); }

  ir::Value send(ir::Collective collective, ir::Value x) {
    collective.tags = {0};
    const std::vector<ir::TensorType> types = {matrix, graph.type(token)};
    const ir::Value result =
        graph.add(ir::Op::Call, {x, token}, collective_call(ir::kCollective, collective, {{}, types, types}, {}));
    token = {result.node, 1};
    return result;
  }

  /// A start is (, a wait is ) and any other kernel is x.
  std::string order() {
    graph.updates.push_back({0, token});
    std::string text;
    for (const auto& launch : hg::passes::plan(hg::passes::optimize(graph, {})).launches)
      text += !launch.kernel.callee ? 'x' : launch.kernel.callee->name == ir::kStartCollective ? '(' : ')';
    return text;
  }
};

TEST_CASE("reductions start as soon as their operands exist, in buckets that shrink towards the end") {
  const auto order = [](const ir::Collective& collective) {
    Sketch sketch;
    std::vector<ir::Value> gradients = {sketch.input()};
    for (int i = 0; i < 4; ++i) gradients.push_back(sketch.product(gradients.back(), gradients.back()));
    for (int i = 1; i <= 4; ++i) sketch.give(sketch.send(collective, gradients[i]));
    return sketch.order();
  };
  using enum ir::Collective::Kind;
  CHECK(order({.kind = AllReduce}) == "x(x(x(x())))");
  CHECK(order({.kind = AllReduce, .bucket_bytes = 25 << 20}) == "xx(x(x()))");
  CHECK(order({.kind = AllReduce, .overlaps = false}) == "xxxx(((())))");
  CHECK(order({.kind = ReduceScatter}) == "x(x(x)(x)())");
}

TEST_CASE("gathers run one ahead of their readers") {
  Sketch sketch;
  ir::Value x = sketch.input();
  for (int i = 0; i < 3; ++i) x = sketch.product(x, sketch.send({ir::Collective::Kind::AllGather}, sketch.input()));
  sketch.give(x);
  CHECK(sketch.order() == "()(x)(x)x");
}

}  // namespace
