#include "codegen/cuda/source.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "codegen/cuda/heading.h"
#include "codegen/cuda/prelude.h"
#include "codegen/cuda/ranges.h"
#include "codegen/cuda/spelling.h"

namespace hagane::codegen::cuda {
namespace {

using ir::loop::Block;
using ir::loop::Function;
using ir::loop::Instruction;
using ir::loop::Type;
using Kind = Instruction::Kind;
using Level = Code::Level;

/// A longer expression gets a name, even if it is used just once.
constexpr size_t kLongestInlined = 48;

std::string declared(Type type) {
  return type.lanes == 1 ? std::string(type_name(type.dtype))
                         : fmt::format("vec<{}, {}>", type_name(type.dtype), type.lanes);
}

/// Prints a vector as the code of its lane l, within a loop over the lanes that neighbouring statements share.
class FunctionPrinter {
 public:
  FunctionPrinter(const Function& function, const SourceOptions& options)
      : function_(function), options_(options), ranges_(function), values_(function.instructions.size()) {
    count_uses(function.body);
  }

  /// Fills in the entry's parameters.
  std::string print(Entry& entry) && {
    print_block(function_.body);
    entry.takes_round = takes_round_;
    entry.takes_status = can_fail_ || options_.yields_to_failure;
    std::vector<Parameter> arguments;
    for (const auto& [buffer, written] : buffers_) {
      entry.buffers.push_back(buffer);
      arguments.push_back({fmt::format("{}{}*", written ? "" : "const ", type_name(function_.buffers[buffer])),
                           fmt::format("b{}", buffer)});
    }
    for (const int symbol : symbols_) {
      entry.symbols.push_back(symbol);
      arguments.push_back({"i64", fmt::format("s{}", symbol)});
    }
    return heading(function_, entry, options_, arguments, shared_) + text_ + "}\n";
  }

 private:
  struct Printed {
    Code lane;
    std::string name;  // of the whole value, if it has one
    int uses = 0;
    const Block* block = nullptr;
    bool used_elsewhere = false;  // in another block
  };

  /// Statements that wait for more to share their loop.
  struct LaneLoop {
    int lanes = 0;
    std::vector<std::string> statements = {};
  };

  void count_uses(const Block& block) {
    for (const int id : block) {
      const Instruction& instruction = function_.instructions[id];
      values_[id].block = &block;
      // These repeat the text of an operand.
      const bool repeats = instruction.kind == Kind::Splat || instruction.kind == Kind::Shuffle;
      for (const int operand : instruction.operands) {
        values_[operand].uses += repeats ? 2 : 1;
        values_[operand].used_elsewhere |= values_[operand].block != &block;
      }
      count_uses(instruction.body);
      count_uses(instruction.otherwise);
    }
  }

  // Lines.

  /// It goes before the loop over lanes that is being gathered, so it must not need that.
  void early_line(const std::string& content) { text_ += fmt::format("{:{}}{}\n", "", 2 * indent_, content); }

  void line(const std::string& content) {
    end_lanes();
    early_line(content);
  }

  void for_lanes(int lanes, std::string statement) {
    if (lanes == 1) return line(statement);
    if (lanes != loop_.lanes) end_lanes();
    loop_.lanes = lanes;
    loop_.statements.push_back(std::move(statement));
  }

  void end_lanes() {
    const auto [lanes, statements] = std::exchange(loop_, {});
    if (statements.size() == 1) early_line(fmt::format("EACH_LANE({}) {}", lanes, statements[0]));
    if (statements.size() <= 1) return;
    early_line(fmt::format("EACH_LANE({}) {{", lanes));
    for (const std::string& statement : statements) early_line("  " + statement);
    early_line("}");
  }

  /// Each lane must be done before the next statement starts.
  void for_lanes_alone(int lanes, std::string statement) {
    end_lanes();
    for_lanes(lanes, std::move(statement));
    end_lanes();
  }

  void print_origin(const ir::Origin& origin) {
    if (!options_.origins || origin.file.empty()) return;
    std::string comment = ir::loop::one_line(fmt::format("// {} ({})", origin.op, place(origin)));
    std::ranges::replace(comment, '\xff', '?');  // NVRTC takes it for the end of the source
    if (comment != last_comment_) line(last_comment_ = std::move(comment));
  }

  // Values.

  Type type_of(int id) const { return function_.instructions[id].type; }
  /// How the value is kept.
  Type held_as(int id) const { return ranges_.is_narrow(id) ? Type{DType::Int32, type_of(id).lanes} : type_of(id); }
  const Code& lane(int id) const { return values_[id].lane; }
  Code full_lane(int id) const { return convert(lane(id), type_of(id).dtype); }

  void define(int id, Code code) {
    code.natural = ir::is_integer(code.dtype) && ranges_.is_natural(id);
    values_[id].lane = std::move(code);
  }

  std::string new_name(int id, Type type) {
    const std::string name = fmt::format("v{}", names_++);
    define(id, {type.lanes == 1 ? name : name + "[l]", type.dtype});
    return values_[id].name = name;
  }

  void name_whole(int id, const std::string& initializer) {
    line(fmt::format("const {} {} = {};", declared(held_as(id)), new_name(id, held_as(id)), initializer));
  }

  void name_lanes(int id, const Code& code) {
    const Type type = {code.dtype, type_of(id).lanes};
    const std::string name = new_name(id, type);
    if (type.lanes == 1) return early_line(fmt::format("const {} {} = {};", declared(type), name, code.text));
    early_line(fmt::format("{} {};", declared(type), name));
    for_lanes(type.lanes, fmt::format("{}[l] = {};", name, code.text));
  }

  /// The value as one object of its own type.
  std::string whole(int id) {
    if (type_of(id).lanes == 1) return full_lane(id).text;
    if (!values_[id].name.empty() && held_as(id) == type_of(id)) return values_[id].name;
    const std::string name = fmt::format("v{}", names_++);
    early_line(fmt::format("{} {};", declared(type_of(id)), name));
    for_lanes(type_of(id).lanes, fmt::format("{}[l] = {};", name, lane(id).text));
    return name;
  }

  void print_operation(int id, const Instruction& instruction) {
    // Read as unsigned, a negative int is not the i64 that it stands for.
    const auto is_natural = [&](int operand) { return ranges_.is_natural(operand); };
    const bool needs_all_bits = instruction.kind == Kind::Bitcast ||
                                (instruction.is_unsigned && !std::ranges::all_of(instruction.operands, is_natural));
    std::vector<Code> operands;
    for (const int operand : instruction.operands)
      operands.push_back(needs_all_bits ? full_lane(operand) : lane(operand));
    // An int cannot be shifted as far as the i64 that it stands for.
    if (instruction.op == ir::Op::Shr && !is_short_shift(instruction.operands[1]))
      operands[0] = full_lane(instruction.operands[0]);
    const Code code = spell_operation(instruction, operands, held_as(id).dtype, ranges_.is_exact(id));
    const Printed& value = values_[id];
    if (code.level == Level::Atom && code.text == operands[0].text && !values_[instruction.operands[0]].name.empty())
      return define(id, code);
    if (value.uses == 1 && !value.used_elsewhere && code.text.size() <= kLongestInlined) return define(id, code);
    name_lanes(id, code);
  }

  bool is_short_shift(int id) const {
    const Instruction& count = function_.instructions[id];
    return count.kind == Kind::Constant && count.literal.integer() < 32;
  }

  void print_shuffle(int id, const Instruction& shuffle) {
    const int lanes = type_of(shuffle.operands[0]).lanes;
    const std::string first = whole(shuffle.operands[0]);
    const std::string second = shuffle.operands[1] == shuffle.operands[0] ? first : whole(shuffle.operands[1]);
    std::string list;
    for (const int pick : shuffle.picks) {
      std::string picked = pick < lanes ? first : second;
      if (lanes > 1) picked += fmt::format("[{}]", pick % lanes);
      list += (list.empty() ? "" : ", ") + convert({picked, shuffle.type.dtype}, held_as(id).dtype).text;
    }
    if (shuffle.type.lanes > 1) return name_whole(id, "{" + list + "}");
    end_lanes();
    define(id, {list, held_as(id).dtype, lanes > 1 ? Level::Atom : Level::Loose});
  }

  // Memory.

  std::string base(const Instruction& access, DType dtype) {
    if (access.target == Instruction::kScratch) return shared(dtype);
    buffers_[access.target] |= access.kind == Kind::Store || access.kind == Kind::Update;
    return fmt::format("b{}", access.target);
  }

  std::string shared(DType dtype) {
    shared_.insert(dtype);
    return fmt::format("shared_{}", type_name(dtype));
  }

  /// The element of lane l, or with `first_only` that of the first. Sums are left to the pointer, which cannot wrap.
  std::string element(const Instruction& access, bool first_only) {
    const DType dtype = access.kind == Kind::LoadMatrices ? access.literal.dtype() : access.type.dtype;
    const int index = access.operands[Instruction::kIndex];
    std::string start = base(access, dtype);
    if (access.offset != 0) start += fmt::format(" {} {}", access.offset < 0 ? '-' : '+', std::abs(access.offset));
    if (!first_only && access.type.lanes > 1 && type_of(index).lanes == 1) {
      const Code stride = full_lane(access.operands[Instruction::kStride]);
      start +=
          lane(access.operands[Instruction::kStride]).text == "1" ? " + l" : " + l * " + stride.within(Level::Atom);
    }
    return fmt::format("{}[{}]", start.find(' ') == std::string::npos ? start : "(" + start + ")", lane(index).text);
  }

  /// Nothing if it is always set.
  std::string mask(const Instruction& access) const {
    const Code& code = lane(access.operands[Instruction::kMask]);
    return code.text == "true" ? "" : code.within(Level::Comparison);
  }

  std::string guard(const Instruction& access) const {
    return mask(access).empty() ? "" : fmt::format("if ({}) ", lane(access.operands[Instruction::kMask]).text);
  }

  std::string wanted(const Instruction& access) const { return mask(access).empty() ? "" : ", " + mask(access); }

  bool moves_whole(const Instruction& access) const {
    return access.aligned && access.type.lanes > 1 && type_of(access.operands[Instruction::kMask]).lanes == 1;
  }

  void print_load(int id, const Instruction& load) {
    if (moves_whole(load))
      return name_whole(id, fmt::format("load<{}>(&{}{})", load.type.lanes, element(load, true), wanted(load)));
    std::string text = element(load, false);
    if (!mask(load).empty())
      text = fmt::format("{} ? {} : {}", mask(load), text, spell_constant({load.type.dtype, 0}).text);
    if (load.type.lanes == 1) return name_whole(id, text);
    name_lanes(id, {text, load.type.dtype});
  }

  void print_store(const Instruction& store) {
    const int value = store.operands[Instruction::kStored];
    if (store.kind == Kind::Store && moves_whole(store))
      return line(fmt::format("{}store(&{}, {});", guard(store), element(store, true), whole(value)));
    const std::string place = element(store, false);
    const std::string statement = store.kind == Kind::Store ? fmt::format("{} = {};", place, lane(value).text)
                                                            : spell_update(store.op, "&" + place, full_lane(value));
    for_lanes_alone(store.type.lanes, guard(store) + statement);
  }

  // Instructions.

  void print_block(const Block& block) {
    ++indent_;
    const size_t known = locals_.size();
    for (const int id : block) {
      const Instruction& instruction = function_.instructions[id];
      if (instruction.kind > Kind::Splat) print_origin(instruction.origin);
      if (instruction.has_effect()) {
        print_effect(id, instruction);
      } else {
        print_value(id, instruction);
      }
    }
    end_lanes();
    locals_.resize(known);
    --indent_;
  }

  void print_value(int id, const Instruction& instruction) {
    const std::vector<int>& operands = instruction.operands;
    const DType dtype = held_as(id).dtype;
    switch (instruction.kind) {
      case Kind::Constant: return define(id, spell_constant(instruction.literal.cast(dtype)));
      case Kind::Ramp: return define(id, convert({"l", DType::Int32}, dtype));
      case Kind::Symbol:
        symbols_.insert(instruction.target);
        return define(id, {fmt::format("s{}", instruction.target), dtype});
      case Kind::Task: return define(id, convert({"block", DType::Int32}, dtype));
      case Kind::Thread: return define(id, {"thread", dtype});
      case Kind::Round: takes_round_ = true; return define(id, convert({"turn", DType::Int64}, dtype));
      case Kind::Splat: return define(id, lane(operands[0]));
      case Kind::Shuffle: return print_shuffle(id, instruction);
      case Kind::Get: return name_whole(id, fmt::format("r{}", instruction.target));
      case Kind::Load: return print_load(id, instruction);
      case Kind::Exchange:
        end_lanes();
        return name_lanes(
            id, {fmt::format("exchange({}, {})", full_lane(operands[0]).text, lane(operands[1]).text), dtype});
      case Kind::LoadMatrices:
        return name_whole(
            id,
            fmt::format("load_{}<{}>(&{}){}", instruction.literal.bits() != 0 ? "transposed" : "matrices",
                        instruction.type.lanes, element(instruction, true), instruction.type.lanes == 1 ? "[0]" : ""));
      case Kind::MultiplyMatrices: {
        const DType factors = instruction.literal.dtype();
        const std::array fragments = {whole(operands[0]), whole(operands[1]), whole(operands[2])};
        return name_whole(id, fmt::format("mma_{}({}, {}, {})", factors == DType::Float32 ? "tf32" : type_name(factors),
                                          fragments[0], fragments[1], fragments[2]));
      }
      default:
        if (type_of(operands[0]).lanes == instruction.type.lanes) return print_operation(id, instruction);
        return name_whole(id, fmt::format("bit_cast<{}>({})", declared(instruction.type), whole(operands[0])));
    }
  }

  void print_effect(int id, const Instruction& instruction) {
    const std::vector<int>& operands = instruction.operands;
    switch (instruction.kind) {
      case Kind::Set: return print_set(instruction);
      case Kind::Store:
      case Kind::Update: return print_store(instruction);
      case Kind::Copy:
        return line(fmt::format("copy_async<{}>(&{}[{}], &{}{});",
                                instruction.type.lanes * element_size(instruction.type.dtype),
                                shared(instruction.type.dtype), lane(operands[Instruction::kStored]).text,
                                element(instruction, true), wanted(instruction)));
      case Kind::Commit: return line("commit_copies();");
      case Kind::Await: return line(fmt::format("await_copies<{}>();", instruction.target));
      case Kind::Barrier: return line("__syncthreads();");
      case Kind::Loop: {
        const std::string counter = fmt::format("n{}", loops_++);
        define(id, {counter, held_as(id).dtype});
        line("#pragma unroll 1");
        return print_nested(fmt::format("for ({0} {1} = 0; {1} < {2}; ++{1})", declared(held_as(id)), counter,
                                        lane(operands[0]).within(Level::Sum)),
                            instruction);
      }
      case Kind::If:
        return print_nested(
            fmt::format(fmt::runtime(type_of(operands[0]).lanes > 1 ? "if (any({}))" : "if ({})"), whole(operands[0])),
            instruction);
      case Kind::Fail:
        can_fail_ = true;
        return for_lanes_alone(type_of(operands[0]).lanes,
                               fmt::format("if ({}) return fail(status, site + {}, {}, {});", lane(operands[0]).text,
                                           instruction.target, lane(operands[1]).text, lane(operands[2]).text));
      default: ir::internal_error("a loop instruction has no spelling in CUDA C");
    }
  }

  /// A local is declared where it is first assigned.
  void print_set(const Instruction& set) {
    const int value = set.operands[0];
    const bool is_new = std::ranges::count(locals_, set.target) == 0;
    if (is_new) locals_.push_back(set.target);
    const std::string target = fmt::format("{}r{}", is_new ? declared(set.type) + " " : "", set.target);
    if (set.type.lanes == 1 || !values_[value].name.empty()) return line(fmt::format("{} = {};", target, whole(value)));
    if (is_new) early_line(target + ";");
    for_lanes(set.type.lanes, fmt::format("r{}[l] = {};", set.target, lane(value).text));
  }

  void print_nested(const std::string& head, const Instruction& instruction) {
    line(head + " {");
    print_block(instruction.body);
    if (!instruction.otherwise.empty()) {
      line("} else {");
      print_block(instruction.otherwise);
    }
    line("}");
  }

  const Function& function_;
  const SourceOptions& options_;
  Ranges ranges_;
  std::vector<Printed> values_;

  std::string text_;
  LaneLoop loop_;
  std::string last_comment_;
  std::vector<int> locals_;  // those that are in scope
  int indent_ = 0;
  int names_ = 0;
  int loops_ = 0;

  // What the body has used.
  std::map<int, bool> buffers_;  // and whether it wrote them
  std::set<int> symbols_;
  std::set<DType> shared_;
  bool takes_round_ = false;
  bool can_fail_ = false;
};

}  // namespace

Source print(const gpu::Lowered& lowered, const SourceOptions& options) {
  Source source;
  for (const gpu::Lowered::Step& step : lowered.steps) {
    const auto* const function = std::get_if<Function>(&step);
    if (function == nullptr) continue;
    const size_t number = source.entries.size();
    Entry& entry = source.entries.emplace_back();
    entry.name = number == 0 ? options.name : fmt::format("{}_{}", options.name, number);
    source.text += "\n" + FunctionPrinter(*function, options).print(entry);
  }
  source.text.insert(0, prelude_for(source.text));
  return source;
}

}  // namespace hagane::codegen::cuda
