// Programs that use a wrapper in every order and from every side, each held against one process without it.
// test_launched.py runs them on three ranks, each of which compiles in another way.

#include <fstream>
#include <random>

#include "runtime/distributed/job.h"
#include "tests/frontend/checks.h"

namespace {

namespace dist = hg::distributed;
namespace nn = hg::nn;

struct Head : nn::Layer {
  nn::Parameter w = register_parameter("w", hg::tensor(std::vector<float>{1, 2}));

  Tensor forward(const Tensor& x) override { return (w * x).square().sum(); }
};

/// Three units under FSDP.
struct Heads : nn::Module {
  nn::Child<Head> a = register_module("a", Head());
  nn::Child<Head> b = register_module("b", Head());
  nn::Parameter t = register_parameter("t", hg::tensor(std::vector<float>{3}));
  nn::Parameter idle = register_parameter("idle", hg::tensor(std::vector<float>{4}));
};

dist::Wrapper<Heads> wrap(Heads& model, int stage, const dist::MixedPrecision& precision = {}) {
  if (stage == 0) return dist::DistributedDataParallel(model, {.mixed_precision = precision});
  return dist::FullyShardedDataParallel(model,
                                        {.stage = stage, .wrap = dist::is_a<Head>, .mixed_precision = precision});
}

/// The elements of a parameter or its grad, from all ranks if it is a shard.
Values whole(const Tensor& tensor, size_t count, bool is_shard) {
  if (!tensor.defined()) return {};
  Values all = values(is_shard ? dist::all_gather(tensor.detach()) : tensor);
  all.resize(count);
  return all;
}

/// One rank's view of a program, with a wrapper or without.
struct Rank {
  Heads& model;
  Tensor x;
  std::optional<dist::Wrapper<Heads>> wrapper = {};
  bool compiles_calls = false;

  template <class F>
  auto call(const F& function, double scale = 1) {
    const auto through = [&](Tensor input) {
      return wrapper ? wrapper->call(function, input) : function(model, input);
    };
    return compiles_calls ? hg::compile(through, {.fullgraph = true})(x * scale) : through(x * scale);
  }
  Tensor a(double scale) {
    return call([](Heads& it, Tensor input) { return it.a(input); }, scale);
  }
  Tensor b(double scale) {
    return call([](Heads& it, Tensor input) { return it.b(input); }, scale);
  }
  void without_sync(const std::function<void()>& action) {
    if (!wrapper) return action();
    const auto local = wrapper->no_sync();
    action();
  }
};

using Program = std::function<void(Rank&)>;

Tensor input_of(int rank) { return hg::tensor(std::vector{1.0F + static_cast<float>(rank), 0.5F}); }

void check_against_one_process(const Program& program, int last_stage = 3) {
  const int stage = GENERATE_COPY(range(0, last_stage + 1));
  CAPTURE(stage, dist::rank());
  std::vector<Values> weights(4);
  std::vector<Values> gradients(4);
  for (int rank = 0; rank < dist::world_size(); ++rank) {
    Heads model;
    Rank alone = {model, input_of(rank)};
    program(alone);
    for (size_t i = 0; const Tensor& parameter : model.parameters()) {
      weights[i] = values(parameter);
      const Values own = whole(parameter.grad(), weights[i].size(), false);
      gradients[i].resize(own.size());
      for (size_t k = 0; k < own.size(); ++k) gradients[i][k] += own[k] / dist::world_size();
      ++i;
    }
  }

  enum Compiled : uint8_t { kNothing, kCalls, kAll };
  const int compiled = (dist::rank() + stage) % 3;
  Heads model;
  Rank together = {model, input_of(dist::rank()), wrap(model, stage), compiled == kCalls};
  if (compiled == kAll) {
    hg::compile([&] { program(together); }, {.fullgraph = true})();
  } else {
    program(together);
  }
  for (size_t i = 0; const auto& [name, parameter] : model.named_parameters()) {
    const Values gradient = whole(parameter.grad(), weights[i].size(), stage > 0);
    INFO(name << ": " << Catch::Detail::stringify(gradient) << " for " << Catch::Detail::stringify(gradients[i]));
    CHECK(close(hg::tensor(gradient), hg::tensor(gradients[i])));
    CHECK(whole(parameter, weights[i].size(), stage > 0) == weights[i]);
    ++i;
  }
}

TEST_CASE("a parameter that the model returns is whole and averaged, and one that is not used gets no grad") {
  check_against_one_process([](Rank& rank) {
    const auto [y, t] = rank.call([](Heads& it, Tensor x) { return std::tuple<Tensor, Tensor>(it.a(x), it.t); });
    (y * t).sum().backward();
  });
}

TEST_CASE("DDP averages a parameter that is read outside its calls, as well as inside or not") {
  check_against_one_process(
      [](Rank& rank) {
        (rank.a(1) * rank.model.t + rank.model.a(rank.x * 2)).sum().backward();
        rank.model.b(rank.x).backward();
      },
      0);
}

TEST_CASE("a penalty on the parameters adds to their gradients, also before and under no_sync") {
  check_against_one_process([](Rank& rank) {
    const auto norm = [](Heads& it, const Tensor& /*x*/) { return hg::cat(it.parameters()).square().sum().sqrt(); };
    const auto penalised = [&](const Tensor& loss) { return loss + 0.1 * rank.call(norm); };
    rank.a(3).backward();
    rank.without_sync([&] { penalised(rank.a(2)).backward(); });
    penalised(rank.a(1)).backward();
  });
}

TEST_CASE("a write to a parameter inside the call stays") {
  check_against_one_process([](Rank& rank) {
    const auto clamping = [](Heads& it, Tensor x) {
      const Tensor alias = it.a->w.detach();
      const Tensor others = it.b(x) * it.t.detach().clamp_(0, 1).sum();
      const Tensor sum = others + it.b(x);
      alias.mul_(2);
      return sum;
    };
    rank.call(clamping).backward();
  });
}

TEST_CASE("another forward pass, or one that throws, leaves what no_sync has collected") {
  check_against_one_process([](Rank& rank) {
    rank.without_sync([&] { rank.a(10).backward(); });
    rank.a(5);
    CHECK_THROWS_AS(rank.call([](Heads& it, Tensor x) { return it.a(x) + x.view({7}); }), hg::Error);
    rank.a(1).backward();
  });
}

TEST_CASE("a forward pass under no_sync is averaged, whenever its backward pass comes") {
  check_against_one_process([](Rank& rank) {
    Tensor joined;
    Tensor late;
    rank.without_sync([&] {
      joined = rank.a(10);
      late = rank.b(3);
    });
    (joined + rank.a(1)).backward();
    late.backward();
  });
}

TEST_CASE("zero_grad drops what no_sync has collected") {
  check_against_one_process([](Rank& rank) {
    rank.without_sync([&] { (rank.a(10) + rank.b(10)).backward(); });
    rank.model.a->zero_grad();
    rank.model.b->w.grad().zero_();
    (rank.a(1) + rank.b(1)).backward();
  });
}

TEST_CASE("a unit that the last micro-batch does not read is averaged with it, though its backward is under no_sync") {
  check_against_one_process([](Rank& rank) {
    rank.without_sync([&] { rank.b(10).backward(); });
    const Tensor last = rank.a(1);
    rank.without_sync([&] { last.backward(); });
  });
}

TEST_CASE("compiled functions that are called again follow no_sync, late backward passes and zero_grad") {
  const int seed = GENERATE(range(0, 8));
  const int stage = seed % 4;
  CAPTURE(seed, dist::rank());
  std::mt19937 common(seed);
  std::mt19937 own(100 * dist::rank() + seed);
  Heads model;
  Heads alone;
  const dist::Wrapper<Heads> wrapper = wrap(model, stage);
  const auto head = [](Heads& it, const Tensor& x, bool is_a) { return is_a ? it.a(x) : it.b(x); };
  const auto forward = [&](const Tensor& x, bool is_a) { return wrapper.call(head, x, is_a); };
  const auto both = [&](const Tensor& x, bool is_a) { forward(x, is_a).backward(); };
  const auto compiled_forward = hg::compile(forward);
  const auto compiled_both = hg::compile(both);

  enum Action : uint8_t { kBoth, kForward, kBackward, kZeroGrad, kActions };
  std::vector<std::array<Tensor, 2>> losses;
  const auto act = [&](Action action) {
    const Tensor x = input_of(static_cast<int>(own() % 4));
    const bool is_compiled = own() % 2 == 0;
    const bool is_a = common() % 2 == 0;
    if (action == kBoth) {
      is_compiled ? compiled_both(x, is_a) : both(x, is_a);
      head(alone, x, is_a).backward();
    } else if (action == kForward) {
      losses.push_back({is_compiled ? compiled_forward(x, is_a) : forward(x, is_a), head(alone, x, is_a)});
    } else if (action == kZeroGrad) {
      for (Heads* const it : {&model, &alone}) it->a->zero_grad(is_a);
    } else if (!losses.empty()) {
      for (const Tensor& loss : losses.back()) loss.backward();
      losses.pop_back();
    }
  };
  for (int round = 0; round < 3; ++round) {
    for (int i = 0; i < 6; ++i) {
      const auto action = static_cast<Action>(common() % kActions);
      if (common() % 3 == 0) {
        act(action);
        continue;
      }
      const auto local = wrapper.no_sync();
      act(action);
    }
    act(kBoth);
    for (const auto& [actual, expected] :
         {std::pair(model.a->w.grad(), alone.a->w.grad()), std::pair(model.b->w.grad(), alone.b->w.grad())}) {
      REQUIRE(actual.defined() == expected.defined());
      if (expected.defined())
        CHECK(close(hg::tensor(whole(actual, 2, stage > 0)).to(DType::Float32),
                    dist::all_reduce(expected, dist::ReduceOp::Avg)));
    }
  }
}

TEST_CASE("the hooks of a parameter see this rank's gradient under DDP") {
  Heads model;
  model.a->w.register_hook([](const Tensor& gradient) { return gradient.clamp_max(3); });
  wrap(model, 0).call([](Heads& it) { return it.a(input_of(dist::rank())); }).backward();
  CHECK(close(model.a->w.grad(), hg::tensor(std::vector{3 - 1.0F / static_cast<float>(dist::world_size()), 1.0F})));
}

TEST_CASE("a write under param_dtype changes only the elements that it has changed") {
  const int stage = GENERATE(0, 3);
  Heads model;
  model.a->w.detach().fill_(1.001)[1].fill_(2);
  wrap(model, stage, {DType::BFloat16}).call([](Heads& it) { it.a->w.detach().clamp_(0, 1.5); });
  CHECK(whole(model.a->w, 2, stage > 0) == Values{1.001F, 1.5});
}

TEST_CASE("accumulation sends each gradient once") {
  Heads model;
  Rank rank = {model, input_of(dist::rank()), wrap(model, 0)};
  const int64_t before = hg::runtime::distributed::statistics().buckets;
  rank.without_sync([&] { rank.a(1).backward(); });
  rank.a(1).backward();
  CHECK(hg::runtime::distributed::statistics().buckets - before == (dist::world_size() > 1 ? 1 : 0));
}

struct Twice : hg::autograd::Function<Twice> {
  static Tensor forward(hg::autograd::AutogradContext* /*context*/, const Tensor& x) { return x * 2; }
  static hg::autograd::variable_list backward(hg::autograd::AutogradContext* /*context*/,
                                              const hg::autograd::variable_list& gradients) {
    return {gradients[0] * 2};
  }
};

TEST_CASE("no gradient reaches a shard from outside the wrapper's calls") {
  Heads model;
  Tensor older_view = model.t.view({1, 1});
  const auto doubled = hg::compile([](const Tensor& x) { return x * 2; });
  doubled(hg::ones({1}).requires_grad_());
  Rank rank = {model, input_of(dist::rank()), wrap(model, GENERATE(1, 3))};
  const std::vector<std::function<Tensor()>> uses = {
      [&] { return rank.a(1) * model.t; },
      [&] { return model.t * rank.x.sum(); },
      [&] { return older_view; },
      [&] { return doubled(model.t); },
      [&] { return hg::compile([&] { return rank.a(1) + model.t.square(); })(); },
      [&] { return Twice::apply(model.t); },
      [&] { return dist::all_gather(model.t); },
  };
  for (size_t i = 0; i < uses.size(); ++i) {
    CAPTURE(i);
    CHECK_THAT(error_of([&] { uses[i]().sum().backward(); }), ContainsSubstring("is only this rank's shard"));
  }
}

TEST_CASE("a step that was compiled before DDP averages while that lives") {
  Heads model;
  const auto step = hg::compile([&] {
    model.zero_grad();
    (model.t * dist::rank()).sum().backward();
  });
  const auto gradient = [&] { return step(), model.t.grad().item<double>(); };
  CHECK(gradient() == dist::rank());
  CHECK(gradient() == dist::rank());
  {
    const dist::DistributedDataParallel wrapper(model);
    CHECK(gradient() == (dist::world_size() - 1) / 2.0);
  }
  CHECK(gradient() == dist::rank());
}

TEST_CASE("a hook that sharding would drop, and a parameter that the wrapper has not seen, are refused") {
  Heads model;
  model.t.register_hook([](const Tensor& gradient) { return gradient * 2; });
  CHECK_THAT(error_of([&] { wrap(model, 3); }), ContainsSubstring(R"("t" has a hook)"));
  const dist::Wrapper<Heads> wrapper = wrap(model, 0);
  const auto loss = hg::compile([&] { return wrapper.call([](Heads& it) { return it.a->w.sum(); }); });
  loss();
  model.a->w = hg::ones({2}).requires_grad_();
  CHECK_THAT(error_of([&] { loss(); }), ContainsSubstring(R"("a.w" has been added or replaced)"));
}

TEST_CASE("gradients that could not be right are refused") {
  Heads model;
  {
    Rank rank = {model, input_of(dist::rank()), wrap(model, 0)};
    CHECK_ERROR(hg::autograd::grad({rank.a(1)}, {model.a->w}),
                "grad: input 0 is a parameter of a wrapped model, whose gradients only backward() gives");
  }
  Rank rank = {model, input_of(dist::rank()), wrap(model, 1)};
  hg::optim::SGD optimizer(model.parameters());
  Tensor late;
  rank.without_sync([&] {
    rank.a(1).backward();
    late = rank.a(1);
  });
  CHECK_THAT(error_of([&] { optimizer.step(); }), ContainsSubstring("after a backward pass outside no_sync"));
  rank.wrapper.reset();
  CHECK_THAT(error_of([&] { late.backward(); }), ContainsSubstring("the wrapper has been destroyed"));
}

TEST_CASE("a backward pass may outlive DDP") {
  Heads model;
  const Tensor loss = wrap(model, 0).call([](Heads& it) { return (it.t * dist::rank()).sum(); });
  loss.backward();
  CHECK(values(model.t.grad()) == Values{(dist::world_size() - 1) / 2.0});
}

TEST_CASE("an engine's batch survives an evaluation, and is dropped by zero_grad and by a checkpoint") {
  const int stage = GENERATE(0, 1, 3);
  CAPTURE(stage);
  const ScratchFolder own;
  std::ofstream(own.path / "ds.json") << R"({"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 2,)"
                                      << R"("optimizer": {"type": "SGD", "params": {"lr": 1}},)"
                                      << R"("zero_optimization": {"stage": )" << stage << "}}";
  Heads model;
  auto engine = dist::initialize(model, own.path / "ds.json");
  const auto loss = [&](int slope) {
    return engine.call([&](Heads& it) { return (it.t * (slope + 2 * dist::rank())).sum(); });
  };
  const auto micro_batch = [&](int slope) {
    engine.backward(loss(slope));
    engine.step();
  };
  const auto pid = dist::broadcast(hg::tensor(std::vector<int64_t>{getpid()})).item<int64_t>();
  const std::string shared = own.path.parent_path() / ("hagane-test-" + std::to_string(pid)) / "checkpoint";
  dist::save_checkpoint(engine.state(), shared);
  const double shift = dist::world_size() - 1;

  micro_batch(1000);
  REQUIRE(dist::load_checkpoint(engine.state(), shared));
  micro_batch(100);
  loss(7).item<float>();
  micro_batch(2);
  CHECK(whole(model.t, 1, stage > 0) == Values{3 - 51 - shift});

  micro_batch(1000);
  engine.zero_grad();
  micro_batch(4);
  engine.step();
  CHECK(whole(model.t, 1, stage > 0) == Values{3 - 53 - 1.5 * shift});
  dist::barrier();
}

}  // namespace
