#include "frontend/compile/backward.h"

#include "frontend/core/flush.h"
#include "frontend/core/program_cache.h"
#include "frontend/dispatch.h"

namespace hagane::detail {
namespace {

class CompiledNode : public TapeNode {
 public:
  CompiledNode(std::shared_ptr<Backward> backward, std::vector<Edge> edges, std::vector<Saved> saved,
               std::vector<int64_t> symbols)
      : TapeNode(std::move(edges), static_cast<int>(backward->tangent_types.size())),
        backward_(std::move(backward)),
        saved_(std::move(saved)),
        symbols_(std::move(symbols)) {}

  std::vector<Value> backward(std::vector<Value> tangents) override {
    for (int i = 0; i < results; ++i) {
      if (tangents[i]) continue;
      const ir::TensorType type = at_symbols(backward_->tangent_types[i], symbols_);
      tangents[i] = make_constant(ir::Literal(type.dtype, 0), type.shape);
    }
    const auto computed = compute(tangents);

    std::vector<void*> sources;
    sources.reserve(saved_.size() + computed.size());
    for (const Saved& saved : saved_) sources.push_back(saved.value.memory()->data() + saved.offset);
    for (const auto& storage : computed) sources.push_back(storage->memory->data());
    std::vector<Value> gradients;
    std::vector<void*> destinations;
    for (const ir::TensorType& symbolic : backward_->gradient_types) {
      const ir::TensorType type = at_symbols(symbolic, symbols_);
      gradients.push_back(make_leaf(type, std::make_shared<Memory>(concrete_bytes(type), current_origin())));
      destinations.push_back(gradients.back().memory()->data());
    }
    backward_->program().run(sources, destinations, symbols_);
    return gradients;
  }

  void release() override {
    is_spent_ |= !saved_.empty();
    saved_.clear();
  }
  bool is_spent() const override { return is_spent_; }

 private:
  std::shared_ptr<Backward> backward_;
  std::vector<Saved> saved_;
  std::vector<int64_t> symbols_;
  bool is_spent_ = false;
};

}  // namespace

const runtime::Program& Backward::program() {
  if (!is_compiled_) {
    compiled_ = compile_program(graph_, log_);
    graph_ = {};
    is_compiled_ = true;
  }
  return *compiled_.program;
}

std::shared_ptr<TapeNode> make_backward_node(std::shared_ptr<Backward> backward, std::vector<Edge> inputs,
                                             std::vector<Saved> saved, std::vector<int64_t> symbols) {
  return std::make_shared<CompiledNode>(std::move(backward), std::move(inputs), std::move(saved), std::move(symbols));
}

ir::TensorType at_symbols(ir::TensorType type, std::span<const int64_t> symbols) {
  for (ir::Expr& size : type.shape) size = ir::evaluate(size, symbols);
  return type;
}

}  // namespace hagane::detail
