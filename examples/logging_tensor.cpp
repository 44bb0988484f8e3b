// A tensor that prints the ops that touch it, and only those.
#include <hagane/hagane.h>

#include <iostream>

namespace hg = hagane;

namespace {

class LoggingTensor : public hg::Tensor {
 public:
  explicit LoggingTensor(const hg::Tensor& inner) : Tensor(hg::wrap(inner, std::make_shared<Handler>())) {}

 private:
  struct Handler : hg::DispatchMode {
    std::vector<hg::Tensor> dispatch(const hg::DispatchedOp& op, const std::vector<hg::Tensor>& operands) override {
      std::cout << (op.is_backward() ? "backward " : "forward ") << op.name();
      for (const hg::Tensor& operand : operands) std::cout << ' ' << operand.sizes();
      std::cout << '\n';
      return op(operands);
    }
  };
};

}  // namespace

int main() {
  const hg::Tensor weight = hg::ones({3, 4}).requires_grad_();
  const LoggingTensor x(hg::ones({2, 3}));
  const hg::Tensor unseen = hg::exp(weight);
  hg::relu(hg::matmul(x, unseen)).sum().backward();
  std::cout << weight.grad() << '\n';
}
