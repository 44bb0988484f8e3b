// Differentiates one large graph on one small stack, and prints its loss and the sum of its gradients.

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <map>

#include "tests/frontend/large_graphs.h"
#include "tests/support/small_stack.h"

using namespace large_graphs;

int main(int argc, char** argv) {
  std::map<std::string, const Shape*> shapes;
  for (const Shape& shape : kShapes) shapes.emplace(shape.name, &shape);
  const std::map<std::string, Way> ways = {{"lazy", Way::Lazy}, {"compiled", Way::Compiled}, {"step", Way::Step}};

  std::string shape_name;
  std::string way_name;
  int ops = 0;
  CLI::App app;
  app.add_option("shape", shape_name)->required()->check(CLI::IsMember(shapes));
  app.add_option("way", way_name)->required()->check(CLI::IsMember(ways));
  app.add_option("ops", ops)->required()->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);

  hg::set_num_threads(1);
  hg::testing::on_small_stack([&] {
    const Shape& shape = *shapes.at(shape_name);
    const int steps = ops / shape.ops_per_step;
    const Tensors inputs = shape.inputs(steps, hg::DType::Float32);
    const double loss = differentiate(shape, inputs, steps, ways.at(way_name));
    fmt::print("{} {}\n", loss, (inputs[0].grad().abs() + inputs[1].grad().abs()).sum().item<double>());
  });
}
