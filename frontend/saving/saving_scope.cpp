#include <hagane/checkpoint.h>

#include "frontend/dispatch.h"
#include "frontend/saving/keeper.h"

namespace hagane::detail {

SavingScope::SavingScope(Kind kind, const std::vector<Tensor>& inputs) {
  if (!context().grad_enabled) return;
  const OpScope scope(kind == Kind::Checkpoint ? "checkpoint" : "offload", Location());
  keeper_ = kind == Kind::Checkpoint ? make_checkpoint() : make_offloader(inputs);
}

SavingScope::~SavingScope() = default;

void SavingScope::finish() {
  const OpScope scope("offload", Location());
  if (keeper_) keeper_->finish();
}

}  // namespace hagane::detail
