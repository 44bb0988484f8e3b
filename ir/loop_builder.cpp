// The part of the Builder that decides where instructions go: scopes, value numbering and control flow.
#include "ir/loop_builder.h"

namespace hagane::ir::loop {
namespace {

uint64_t hash_of(const Instruction& pure) {
  uint64_t hash = mix(static_cast<uint64_t>(pure.kind), pure.type.lanes);
  hash = mix(mix(hash, static_cast<uint64_t>(pure.op)), static_cast<uint64_t>(pure.type.dtype));
  hash = mix(mix(hash, pure.literal.bits()), pure.target);
  for (const int operand : pure.operands) hash = mix(hash, operand);
  for (const int pick : pure.picks) hash = mix(hash, pick);
  return hash;
}

bool same_value(const Instruction& a, const Instruction& b) {
  return a.kind == b.kind && a.type == b.type && a.operands == b.operands && a.op == b.op &&
         a.is_unsigned == b.is_unsigned && a.literal == b.literal && a.target == b.target && a.picks == b.picks &&
         a.callee == b.callee;
}

void remove_unused(Function& function) {
  std::vector<bool> used(function.instructions.size());
  for (size_t id = used.size(); id-- > 0;) {
    const Instruction& instruction = function.instructions[id];
    if (instruction.has_effect()) used[id] = true;
    if (!used[id]) continue;
    for (const int operand : instruction.operands) used[operand] = true;
  }
  const auto unused = [&](int id) { return !used[id]; };
  std::erase_if(function.body, unused);
  for (Instruction& instruction : function.instructions) {
    std::erase_if(instruction.body, unused);
    std::erase_if(instruction.otherwise, unused);
  }
}

}  // namespace

Builder::Builder(std::span<const DType> buffers, int threads) : scopes_(1), open_scopes_{0} {
  function_.threads = threads;
  function_.buffers.assign(buffers.begin(), buffers.end());
  for (int position = 0; position < std::ssize(buffers); ++position) regions_.push_back({position, 0});
}

Function Builder::finish(Expr tasks) && {
  ensure(open_scopes_.size() == 1, "a function was finished inside one of its loops");
  function_.tasks = std::move(tasks);
  function_.body = std::move(scopes_.front().block);
  remove_unused(function_);
  return std::move(function_);
}

void Builder::set_origin(const Origin& origin) { origin_ = origin; }

int Builder::depth(int id) const {
  ensure(id >= 0 && id < std::ssize(scope_of_), "an operand is missing");
  const Scope& scope = scopes_[scope_of_[id]];
  ensure(scope.open, "a value is used outside the loop or branch that made it");
  return scope.depth;
}

Value Builder::create(Instruction instruction, int scope) {
  instruction.origin = origin_;
  function_.instructions.push_back(std::move(instruction));
  scope_of_.push_back(scope);
  return value_of(static_cast<int>(scope_of_.size()) - 1);
}

Value Builder::append(Instruction instruction) {
  const Value value = create(std::move(instruction), open_scopes_.back());
  scopes_[open_scopes_.back()].block.push_back(value.id);
  return value;
}

// A loop or a branch joins its block only once it is complete, so the end of an outer block lies before it.
Value Builder::hoist(Instruction instruction) {
  int deepest = 0;
  for (const int operand : instruction.operands) deepest = std::max(deepest, depth(operand));

  const uint64_t hash = hash_of(instruction);
  for (auto [match, end] = numbered_.equal_range(hash); match != end; ++match) {
    if (same_value(function_.instructions[match->second], instruction)) return value_of(match->second);
  }
  const Value value = create(std::move(instruction), open_scopes_[deepest]);
  scopes_[open_scopes_[deepest]].block.push_back(value.id);
  numbered_.emplace(hash, value.id);
  return value;
}

Block Builder::nest(const Body& body) {
  const auto scope = static_cast<int>(scopes_.size());
  scopes_.push_back({.depth = static_cast<int>(open_scopes_.size())});
  open_scopes_.push_back(scope);
  if (body) body();
  open_scopes_.pop_back();
  scopes_[scope].open = false;
  return std::move(scopes_[scope].block);
}

Local Builder::local(Value initial) {
  const Local local{static_cast<int>(function_.locals.size()), initial.type};
  function_.locals.push_back(local.type);
  set(local, initial);
  return local;
}

Value Builder::get(Local local) { return append({.kind = Kind::Get, .type = local.type, .target = local.id}); }

void Builder::set(Local local, Value value) {
  append({.kind = Kind::Set, .type = local.type, .operands = {splat(value, local.type.lanes).id}, .target = local.id});
}

void Builder::loop(const Expr& extent, const std::function<void(const Expr&)>& body) {
  if (extent.is_constant() && extent.constant() <= 1) {
    if (extent.constant() == 1) body(0);
    return;
  }
  const Value count = evaluate(extent);
  Value counter;
  Block block = nest([&] {
    counter = create({.kind = Kind::Loop, .operands = {count.id}}, open_scopes_.back());
    body(variable(counter, extent));
  });
  function_.instructions[counter.id].body = std::move(block);
  scopes_[open_scopes_.back()].block.push_back(counter.id);
}

void Builder::if_less(const Expr& a, const Expr& b, const Body& body, const Body& otherwise) {
  const bool always = prove_lt(a, b);
  const bool known = always || prove_le(b, a);
  if_any(known ? constant({DType::Bool, always}) : apply(Op::Lt, {evaluate(a), evaluate(b)}), body, otherwise);
}

void Builder::if_any(Value condition, const Body& body, const Body& otherwise) {
  if (const auto known = literal(condition)) {
    if (const Body& taken = known->integer() != 0 ? body : otherwise) taken();
    return;
  }
  Instruction branch{.kind = Kind::If, .operands = {condition.id}};
  branch.body = nest(body);
  branch.otherwise = nest(otherwise);
  append(std::move(branch));
}

void Builder::fail_if(Value failed, int check, Value value, Value bound) {
  if (literal(failed) == Literal(DType::Bool, false)) return;
  append({.kind = Kind::Fail, .operands = repeat_scalars({failed, value, bound}), .target = check});
}

}  // namespace hagane::ir::loop
