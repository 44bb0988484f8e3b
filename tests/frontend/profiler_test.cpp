#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "tests/frontend/call_kernels.h"

namespace {

using hg::profiler::Event;
using hg::profiler::EventList;
using hg::profiler::Profile;
using hg::profiler::record_function;
using Names = std::vector<std::string>;
using Unary = std::function<Tensor(Tensor)>;

struct Network {
  Tensor operator()(Tensor x) const {
    const auto whole = record_function("network");
    {
      const auto scope = record_function("hidden");
      x = hg::relu(hg::matmul(x, first));
    }
    const auto scope = record_function("head");
    return hg::matmul(x, second);
  }

  static constexpr int kHiddenLine = __LINE__ - 6;
  Tensor first = counting({24, 40});
  Tensor second = counting({40, 8});
};

Event only(const EventList& events, const std::string& name) {
  INFO(events.table());
  REQUIRE(std::ranges::count(events, name, &Event::name) == 1);
  return *std::ranges::find(events, name, &Event::name);
}

Names first_words(const std::string& table) {
  Names words;
  std::istringstream lines(table);
  for (std::string line; std::getline(lines, line);) words.push_back(line.substr(0, line.find(' ')));
  return words;
}

TEST_CASE("a profile gives each kernel its ops, scope, line, shapes and work") {
  const Unary network = GENERATE(false, true) ? Unary(hg::compile(Network(), {.fullgraph = true})) : Network();
  const Tensor x = counting({16, 24});
  values(network(x));

  Profile profile({.record_shapes = true});
  for (int i = 0; i < 3; ++i) values(network(x));
  profile.stop();
  const EventList sums = profile.key_averages();
  const Event hidden = only(sums, "matmul+relu");
  CHECK(hidden.count == 3);
  CHECK(hidden.scope == "network/hidden");
  CHECK(hidden.source == "profiler_test.cpp:" + std::to_string(Network::kHiddenLine));
  CHECK(hidden.shapes == "f32[16, 24], f32[24, 40] -> f32[16, 40]");
  CHECK(hidden.flops == 3 * 2 * 16 * 24 * 40);
  CHECK(hidden.bytes == 3 * 4 * (16 * 24 + 24 * 40 + 16 * 40));
  CHECK(hidden.time > 0);

  const Event whole = only(sums, "network");
  CHECK(whole.count == 3);
  CHECK(whole.flops == hidden.flops + 3 * 2 * 16 * 40 * 8);
  CHECK(whole.time == Approx(whole.self_time + only(sums, "hidden").time + only(sums, "head").time));
}

TEST_CASE("a profile follows the sizes of each call, and sees derivatives and other threads") {
  Network network;
  network.first.requires_grad_();
  const auto f = hg::compile(network, {.dynamic_dims = {{0, 0}}});
  Profile profile;
  f(counting({5, 24})).sum().backward();
  std::thread([&] { f(counting({7, 24})); }).join();
  profile.stop();

  const EventList sums = profile.key_averages();
  CHECK(only(sums, "hidden").flops == 2 * (5 + 7) * 24 * 40);
  CHECK(only(sums, "hidden (backward)").flops == 2 * 5 * 24 * 40);
  CHECK(only(sums, "compile").kind == Event::Kind::Compile);
  CHECK_THAT(sums.table(), ContainsSubstring("matmul_backward"));
}

TEST_CASE("lazy code that has the structure of other code keeps its own lines") {
  const Tensor x = counting({6});
  Profile profile;
  values(hg::erf(x));
  values(hg::erf(x));
  profile.stop();
  CHECK(std::ranges::count(profile.key_averages(), "erf", &Event::name) == 2);
}

TEST_CASE("a band counts its matmuls, and not the scores that it never stores") {
  const Tensor q = counting({1, 8, 128, 16}) / 1e4;
  const auto attend = hg::compile([](Tensor x) { return hg::scaled_dot_product_attention(x, x * 1, x); });
  attend(q);
  Profile profile;
  attend(q);
  profile.stop();
  REQUIRE(profile.events().size() == 1);
  CHECK(profile.events()[0].flops == 2 * 2 * 8 * 128 * 128 * 16);
  CHECK(profile.events()[0].bytes <= 4 * 4 * 8 * 128 * 16);
}

TEST_CASE("a profile names calls, and has the kernels of a loop within it") {
  const auto f = hg::compile(every_call, {.fullgraph = true});
  const Tensor x = counting({5});
  f(x);
  Profile profile;
  f(x);
  profile.stop();
  const EventList sums = profile.key_averages();
  const Event loop = only(sums, "while_loop");
  CHECK(only(sums, "div").count == 4);
  CHECK(loop.time >= loop.self_time + only(sums, "div").time);
  CHECK(only(sums, "cond").bytes == only(sums, "sin").bytes);
  CHECK(only(sums, "seen::root").bytes == 2 * 5 * 4);
  CHECK_THAT(only(sums, "launch").source, ContainsSubstring("call_kernels.h:"));
}

TEST_CASE("a schedule keeps the active steps of each round") {
  const auto negate = hg::compile([](Tensor x) { return -x; }, {.dynamic = true});
  negate(counting({2}));
  std::vector<Names> rounds;
  const auto note = [&](const Profile& ready) {
    rounds.emplace_back();
    for (const Event& event : ready.events()) rounds.back().push_back(event.shapes.substr(0, event.shapes.find(' ')));
  };
  Profile profile({.schedule = {{.wait = 1, .warmup = 1, .active = 2, .repeat = 2, .skip_first = 3}},
                   .on_trace_ready = note,
                   .record_shapes = true});
  for (int64_t step = 0; step < 20; ++step) {
    negate(counting({100 + step}));
    profile.step();
  }
  profile.stop();
  CHECK(rounds == std::vector<Names>{{"f32[105]", "f32[106]"}, {"f32[109]", "f32[110]"}});
  CHECK(profile.step_num() == 20);
  CHECK(profile.events().size() == 2);
}

TEST_CASE("a profile shows memory over time") {
  constexpr int64_t kBytes = 4 << 20;
  Tensor kept;
  Profile profile({.profile_memory = true});
  {
    const auto outer = record_function("all");
    const auto scope = record_function("fill");
    kept = hg::ones({kBytes / 4});
    const Tensor temporary = hg::ones({kBytes / 2});
    hg::synchronize();
  }
  profile.stop();
  CHECK(only(profile.events(), "fill").memory == kBytes);
  CHECK(only(profile.events(), "all").memory == kBytes);
  CHECK(only(profile.key_averages(), "all").self_memory == 0);
  CHECK(first_words(profile.key_averages().table({.sort_by = "self_cpu_memory_usage"}))[1] == "[fill]");
  const auto& samples = profile.memory_timeline();
  REQUIRE(samples.size() == 3);
  CHECK(samples[1].bytes - samples[0].bytes == 2 * kBytes);
  CHECK(samples[2].bytes == samples[0].bytes);
  CHECK(std::ranges::is_sorted(samples, {}, &hg::profiler::MemorySample::time));
}

TEST_CASE("a profile's table sorts, and stops at its limit") {
  EventList events;
  events.push_back({.name = "slow", .count = 1, .time = 3, .self_time = 3, .flops = 3e9});
  events.push_back({.name = "often", .count = 9, .time = 1, .self_time = 1, .bytes = 5e9});
  events.push_back({.kind = Event::Kind::Scope, .name = "all", .time = 4, .flops = 8e9});
  CHECK(events.table({.row_limit = 2}) ==
        "Name   Self %    Self   Total    Average  Calls  GFLOP/s  GB/s\n"
        "slow     75.0  3.00 s  3.00 s     3.00 s      1      1.0\n"
        "often    25.0  1.00 s  1.00 s  111.11 ms      9            5.0\n"
        "and 1 more\n"
        "Self time on cpu: 4.00 s\n");
  CHECK(first_words(events.table({.sort_by = "cpu_time_total"})) == Names{"Name", "[all]", "slow", "often", "Self"});
  CHECK(first_words(events.table({.sort_by = "count"}))[1] == "often");
  CHECK(first_words(events.table({.sort_by = "gflops"}))[1] == "[all]");
  CHECK(first_words(events.table({.sort_by = "name"})) == Names{"Name", "[all]", "often", "slow", "Self"});
  CHECK_THAT(error_of([&] { events.table({.sort_by = "speed"}); }), ContainsSubstring("the keys are self_time_total"));
}

TEST_CASE("a Chrome trace is JSON whose slices nest, whatever the names") {
  const ScratchFolder folder;
  const auto network = hg::compile(Network());
  const std::string name = "a \"b\"\\\n</c>";
  Profile profile({.profile_memory = true});
  for (int i = 0; i < 2; ++i) {
    const auto scope = record_function(name);
    const auto invalid = record_function("\xff");
    network(counting({16, 24}));
    profile.step();
  }
  profile.stop();
  profile.export_chrome_trace(folder.path / "trace.json");

  std::map<std::string, int> counts;
  std::map<int64_t, std::vector<double>> ends;
  const auto trace = nlohmann::json::parse(std::ifstream(folder.path / "trace.json"));
  for (const nlohmann::json& event : trace.at("traceEvents")) {
    ++counts[event.at("name")];
    if (event.at("ph") != "X") continue;
    const double start = event.at("ts");
    const double end = start + event.at("dur").get<double>();
    std::vector<double>& open = ends[event.at("tid")];
    while (!open.empty() && open.back() < start + 1e-4) open.pop_back();
    CHECK((open.empty() || end < open.back() + 1e-4));
    open.push_back(end);
  }
  CHECK(counts[name] == 2);
  CHECK(counts["matmul+relu"] == 2);
  CHECK(counts["ProfilerStep#1"] == 1);
  CHECK(counts["memory on cpu"] > 0);
  CHECK_THAT(error_of([&] { profile.export_chrome_trace(folder.path / "no/trace.json"); }),
             ContainsSubstring("no/trace.json"));
}

TEST_CASE("a profile that is misused says how") {
  CHECK_ERROR(Profile({.schedule = {{.active = 0}}}), "profile: a schedule's `active` cannot be 0");
  {
    Profile profile({.schedule = {{.wait = 5}}});
    CHECK_ERROR(Profile(), "profile: another profile is running; stop it first");
    CHECK_ERROR(profile.events(), "events: the profile is still recording; call stop() first");
    CHECK_THAT(error_of([&] { hg::compile([&] { profile.step(); })(); }),
               ContainsSubstring("outside compiled functions"));
    profile.stop();
    CHECK_ERROR(profile.step(), "step: the profile has been stopped");
    CHECK_ERROR(profile.events(), "events: the profile was stopped in step 0, before its schedule had become active");
  }
  {
    const Profile abandoned;
  }
  CHECK_NOTHROW(Profile());
}

TEST_CASE("without a profile, a scope leaves lazy code in one program") {
  const Network network;
  const Tensor x = counting({31, 24});
  hg::synchronize();
  const int64_t before = hg::compile_count();
  values(network(x) + 0.125);
  CHECK(hg::compile_count() == before + 1);
}

}  // namespace
