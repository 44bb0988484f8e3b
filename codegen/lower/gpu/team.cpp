#include "codegen/lower/gpu/team.h"

#include <algorithm>

#include "codegen/lower/gpu/points.h"
#include "codegen/lower/number.h"

namespace hagane::codegen::gpu {

using ir::Expr;
using ir::loop::kWarpThreads;
using ir::loop::Value;

Team::Team(ir::loop::Builder& emit, const Teams& teams)
    : emit_(&emit),
      teams_(teams),
      spacing_(teams.neighbours ? 1 : teams.count()),
      in_warp_(std::clamp(kWarpThreads / spacing_, 1, teams.size)),
      thread_(emit.thread()),
      number_(teams.neighbours ? floor_div(thread_, teams.size) : mod(thread_, teams.count())),
      member_(mod(floor_div(thread_, spacing_), teams.size)) {}

Value Team::leads() const { return below(*emit_, member_, 1); }

Reducer::State Team::within_warp(const Reducer& reducer, Reducer::State state, int members) const {
  const Number own(*emit_, emit_->evaluate(mod(thread_, kWarpThreads)));
  for (int distance = members / 2; distance > 0; distance /= 2) {
    const Value partner = (own ^ (distance * spacing_)).value();
    state = reducer.combine(reducer.each(state, [&](Value mine) { return emit_->exchange(mine, partner); }), state);
  }
  return state;
}

void Team::combine(std::span<Share> shares) const {
  for (Share& share : shares) share.state = within_warp(share.reducer, share.state, in_warp_);
  const int warps = teams_.size / in_warp_;
  if (warps == 1 || shares.empty()) return;

  // Each warp leaves its part in shared memory, and then each puts all the parts together.
  const Expr in_warp = mod(member_, in_warp_);
  const auto slot = [&](const Expr& warp, int lanes) { return (warp * teams_.count() + number_) * lanes; };
  std::vector<StateArray> parts;
  for (const auto& [reducer, state] : shares) {
    const int lanes = state.value.type.lanes;
    parts.push_back(StateArray::in_scratch(*emit_, reducer, int64_t{warps} * teams_.count() * lanes));
    parts.back().store(*emit_, slot(floor_div(member_, in_warp_), lanes), state, below(*emit_, in_warp, 1));
  }
  emit_->barrier();
  const int readers = std::min(warps, in_warp_);
  for (size_t i = 0; i < shares.size(); ++i) {
    auto& [reducer, state] = shares[i];
    const int lanes = state.value.type.lanes;
    const auto part = [&](int first) {
      return parts[i].load(*emit_, slot(mod(in_warp, readers) + first, lanes), lanes);
    };
    state = part(0);
    for (int first = readers; first < warps; first += readers) state = reducer.combine(part(first), state);
    state = within_warp(reducer, state, readers);
  }
}

StateArray StateArray::in_scratch(ir::loop::Builder& emit, const Reducer& reducer, const Expr& count) {
  return {emit.scratch(reducer.dtype(), count),
          reducer.locates() ? emit.scratch(DType::Int64, count) : ir::loop::Memory()};
}

Reducer::State StateArray::load(ir::loop::Builder& emit, const Expr& index, int lanes, Value mask) const {
  return {emit.load(values, index, lanes, mask), places.id >= 0 ? emit.load(places, index, lanes, mask) : Value()};
}

void StateArray::store(ir::loop::Builder& emit, const Expr& index, const Reducer::State& state, Value mask) const {
  emit.store(values, index, state.value, mask);
  if (places.id >= 0) emit.store(places, index, state.place, mask);
}

}  // namespace hagane::codegen::gpu
