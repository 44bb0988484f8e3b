#include <unordered_map>
#include <unordered_set>

#include "ir/callee.h"
#include "ir/text.h"
#include "ir/text/value_reader.h"

namespace hagane::ir {
namespace {

constexpr int64_t kMaxParts = 1'000'000;
/// A region is checked and compiled for each call of it, which could double with each level of nesting.
constexpr int64_t kMaxPartsWithCalls = 16'000'000;
constexpr size_t kMaxListLength = 250'000;

/// What a graph's parser shares with those of its regions.
struct Source {
  text::Scanner scanner;
  std::string_view file;  // interned
  bool trusted;
  int64_t parts = 0;  // values, symbols, outputs and regions
};

class Parser {
 public:
  /// `depth` counts the regions around the text.
  Parser(Source& source, int depth) : source_(source), depth_(depth) {}

  Graph parse() && {
    try {
      version();
      while (scanner_.next_line()) statement();
    } catch (const Error& error) {
      if (file_.empty()) fail({}, "{} (line {}, column {})", error.what(), scanner_.line(), scanner_.column());
      fail({}, "{} ({}:{})", error.what(), place(here()), scanner_.column());
    }
    return std::move(graph_);
  }

 private:
  /// A call's operand before the call is complete. A number takes its type from the other operands.
  struct Operand {
    Value value;
    std::string_view number;
    size_t position;
  };

  struct Call {
    Op op;
    size_t position;
    std::vector<Operand> operands;
    std::vector<Attribute> attributes;
  };

  Origin here() const { return file_.empty() ? Origin() : Origin{{}, file_, scanner_.line()}; }

  void count_parts(int64_t own, int64_t called = 0) {
    source_.parts += own;
    parts_with_calls_ += own + called;
    if (source_.parts > kMaxParts)
      fail({}, "the text has more than {} values, symbols, outputs and regions", kMaxParts);
    if (parts_with_calls_ > kMaxPartsWithCalls) fail({}, "the calls expand to more than {} values", kMaxPartsWithCalls);
  }

  static void require_room(size_t length) {
    if (length == kMaxListLength) fail({}, "a list has more than {} items", kMaxListLength);
  }

  void end_line() {
    if (!scanner_.at_line_end()) scanner_.unexpected("the end of the line");
  }

  void version() {
    scanner_.next_line();
    if (scanner_.peek() == '\xff' || scanner_.peek() == '\xfe')
      fail({}, "the text is in UTF-16, and has to be in UTF-8");
    if (!scanner_.at_name() || scanner_.name("") != "hir") fail({}, "the text must start with `hir {}`", kTextVersion);
    const int64_t version = values_.integer();
    if (version != kTextVersion)
      fail({}, "this is version {} of the text form; Hagane reads {}", version, kTextVersion);
    end_line();
  }

  void statement() {
    if (const char next = scanner_.after_name(); next == '=' || next == ',') {
      definition();
    } else if (const std::string_view keyword = scanner_.name("a statement"); keyword == "symbol") {
      symbol();
    } else if (keyword == "input") {
      input();
    } else if (keyword == "output") {
      output();
    } else if (keyword == "update") {
      update();
    } else if (keyword == "callee") {
      callee();
    } else {
      fail({}, "expected `symbol`, `input`, `callee`, `output`, `update` or `{} = ...`", keyword);
    }
    end_line();
  }

  void symbol() {
    const std::string_view name = scanner_.name("the symbol's name");
    if (!text::is_plain_name(name)) fail({}, "a symbol's name starts with a letter");
    if (!values_.declare_symbol(name)) fail({}, "the symbol `{}` is declared twice", name);
    count_parts(1);
    Symbol& symbol = graph_.symbols.emplace_back(Symbol{std::string(name)});
    if (scanner_.accept('=')) symbol.hint = values_.integer();
    if (symbol.hint < 0) fail({}, "a size cannot be {}", symbol.hint);
  }

  void input() {
    const std::string_view name = new_name();
    std::string port = scanner_.peek() == '"' ? scanner_.string() : std::string(name);
    scanner_.expect(':');
    const size_t start = scanner_.position();
    const TensorType type = values_.type();
    const Origin from = origin();
    scanner_.blame(start);
    infer_types(Op::Input, {}, {attr::kDType(type.dtype), attr::kShape(type.shape)}, {});
    count_parts(1);
    names_[name] = graph_.add_input(std::move(port), type, from);
  }

  void output() {
    std::string port;
    if (scanner_.peek() == '"' || scanner_.after_name() == '=') {
      port = scanner_.peek() == '"' ? scanner_.string() : std::string(scanner_.name(""));
      scanner_.expect('=');
    } else {
      port = text::Scanner(scanner_).name("the output's name");
      if (scanner_.after_name() == '(') fail({}, "an output needs a name, as in `output y = {}(...)`", port);
    }
    count_parts(1);
    graph_.outputs.push_back({std::move(port), expression(0)});
  }

  void update() {
    const Value target = defined_name();
    const auto& inputs = graph_.inputs();
    const auto port = std::ranges::lower_bound(inputs, target, {}, &Port::value);
    if (port == inputs.end() || port->value != target) fail({}, "only an input can be updated");
    if (!updated_.insert(target.node).second) fail({}, "the input `{}` is updated twice", port->name);
    scanner_.expect('=');
    const size_t start = scanner_.position();
    const Value value = expression(0);
    scanner_.blame(start);
    if (graph_.type(value) != graph_.type(target)) {
      fail({}, "cannot update {} with {}", spelled(graph_.type(target)), spelled(graph_.type(value)));
    }
    graph_.updates.push_back({static_cast<int>(port - inputs.begin()), value});
  }

  /// `callee name = kind { ... } { ... }`
  void callee() {
    const std::string_view name = scanner_.name("the callee's name");
    scanner_.expect('=');
    const std::string_view word = scanner_.name("a kind of callee");
    const std::optional<Callee::Kind> kind = parse_callee_kind(word);
    if (!kind) fail({}, "`{}` is not branch, loop, external, external_cuda or blocks", word);
    if (depth_ == text::kMaxNesting) fail({}, "regions nest more than {} deep", text::kMaxNesting);
    Callee callee = {*kind};
    if (callee.is_external()) {
      callee.name = scanner_.string();
      scanner_.expect('(');
      while (!scanner_.accept(')')) {
        if (!callee.numbers.empty()) scanner_.expect(',');
        require_room(callee.numbers.size());
        const DType dtype = values_.dtype();
        callee.numbers.push_back(text::parse_literal(scanner_.number("a number"), dtype));
      }
    }
    int64_t parts = 0;
    while (scanner_.accept('{')) {
      if (callee.regions.size() == 2) fail({}, "a callee has at most 2 regions");
      count_parts(1);
      Parser inner(source_, depth_ + 1);
      callee.regions.push_back(inner.region());
      parts += inner.parts_with_calls_;
    }
    const CalleeRef sealed = seal(std::move(callee), {});
    if (!values_.declare_callee(name, sealed)) fail({}, "the callee `{}` is defined twice", name);
    parts_of_callees_[sealed.callee.get()] = parts;
  }

  Graph region() {
    end_line();
    while (scanner_.next_line()) {
      if (scanner_.accept('}')) return std::move(graph_);
      statement();
    }
    fail({}, "a region has no `}}`");
  }

  /// `names = call : types @ origin`
  void definition() {
    std::vector<std::string_view> names = {new_name()};
    while (scanner_.accept(',')) {
      require_room(names.size());
      names.push_back(new_name());
    }
    scanner_.expect('=');
    Call parsed = call(0);
    const size_t position = parsed.position;
    std::vector<TensorType> stated;
    if (scanner_.accept(':')) {
      do {
        require_room(stated.size());
        stated.push_back(values_.type());
      } while (scanner_.accept(','));
    }
    if (parsed.op == Op::Constant) complete_constant(parsed, stated);
    const NodeId id = add(std::move(parsed), origin()).node;

    scanner_.blame(position);
    const std::vector<TensorType>& types = graph_[id].types;
    if (std::max(names.size(), stated.size()) > types.size()) {
      fail({}, "{} has only {} result{}", graph_[id].op, types.size(), types.size() == 1 ? "" : "s");
    }
    for (size_t i = 0; i < stated.size(); ++i) {
      if (stated[i] != types[i]) fail({}, "{} gives {}, not {}", graph_[id].op, spelled(types[i]), spelled(stated[i]));
    }
    for (int i = 0; i < std::ssize(names); ++i) names_[names[i]] = {id, i};
  }

  void complete_constant(Call& call, std::span<const TensorType> stated) {
    if (call.operands.size() != 1 || call.operands[0].value || stated.size() != 1 || !call.attributes.empty()) return;
    scanner_.blame(call.operands[0].position);
    call.attributes = {attr::kShape(stated[0].shape),
                       attr::kValue(text::parse_literal(call.operands[0].number, stated[0].dtype))};
    call.operands.clear();
  }

  /// `@ op "file":line`, with either part optional.
  Origin origin() {
    if (!scanner_.accept('@')) return here();
    Origin origin = {.is_hearsay = !source_.trusted};
    if (scanner_.at_name()) origin.op = intern(scanner_.name(""));
    while (scanner_.peek() == '"' && origin.file.empty()) {
      const std::string_view content = intern(scanner_.string());
      if (origin.op.empty() && scanner_.peek() != ':') {
        origin.op = content;
        continue;
      }
      scanner_.expect(':');
      origin.file = content;
      origin.line = static_cast<int>(text::parse_literal(scanner_.number("a line number"), DType::Int32).integer());
    }
    return origin;
  }

  std::string_view new_name() {
    const std::string_view name = scanner_.name("a name");
    if (!names_.emplace(name, Value()).second) fail({}, "`{}` is defined twice", name);
    return name;
  }

  Value defined_name() {
    const std::string_view name = scanner_.name("a value");
    const auto found = names_.find(name);
    if (found == names_.end() || !found->second) fail({}, "`{}` is not defined yet", name);
    return found->second;
  }

  Value expression(int depth) { return scanner_.after_name() == '(' ? add(call(depth), here()) : defined_name(); }

  Call call(int depth) {
    const size_t position = scanner_.position();
    if (depth > text::kMaxNesting) fail({}, "calls nest more than {} deep", text::kMaxNesting);
    const std::string_view name = scanner_.name("an op");
    const std::optional<Op> op = parse_op(name);
    if (!op) fail({}, "there is no op `{}`", name);
    if (op == Op::Input) fail({}, "an input is written as in `input x : f32[2, 3]`");

    Call call = {*op, position, {}, {}};
    scanner_.expect('(');
    if (scanner_.accept(')')) return call;
    do {
      require_room(call.operands.size() + call.attributes.size());
      const size_t start = scanner_.position();
      if (scanner_.after_name() == '=') {
        call.attributes.push_back(values_.attribute());
      } else if (scanner_.at_number()) {
        call.operands.push_back({{}, scanner_.number(""), start});
      } else {
        call.operands.push_back({expression(depth + 1), {}, start});
      }
    } while (scanner_.accept(','));
    if (!scanner_.accept(')')) scanner_.unexpected("`,` or `)`");
    return call;
  }

  /// The constant that a number among the operands stands for.
  Value constant(const Call& call, const Operand& operand, const Origin& origin) {
    scanner_.blame(operand.position);
    if (call.op == Op::Constant) fail({}, "a constant is written as in `zero = constant(0) : f32[2, 3]`");
    const auto candidates = std::span(call.operands).subspan(call.op == Op::Select ? 1 : 0);
    const auto model = std::ranges::find_if(candidates, [](const Operand& other) { return other.number.empty(); });
    if (!is_pointwise(call.op) || model == candidates.end()) {
      fail({}, "a number needs a tensor beside it in a pointwise op to take its type from");
    }
    const TensorType& type = graph_.type(model->value);
    const Literal value = text::parse_literal(operand.number, type.dtype);
    count_parts(1);
    return graph_.add(Op::Constant, {}, {attr::kShape(type.shape), attr::kValue(value)}, origin);
  }

  Value add(Call call, const Origin& origin) {
    Node node = {call.op, {}, Attributes(std::move(call.attributes)), {}, origin};
    std::vector<TensorType> operand_types;
    for (const Operand& operand : call.operands) {
      node.operands.push_back(operand.value ? operand.value : constant(call, operand, origin));
      operand_types.push_back(graph_.type(node.operands.back()));
    }
    // The mistake is in this text, wherever the node first came from.
    scanner_.blame(call.position);
    node.types = infer_types(node.op, operand_types, node.attributes, {});
    for (const TensorType& type : node.types) std::ranges::for_each(type.shape, text::require_short);
    const bool calls = node.op == Op::Call || node.op == Op::Invoke;
    count_parts(std::ssize(node.types), calls ? parts_of_callees_.at(node.attributes[attr::kCallee].callee.get()) : 0);
    return graph_.append(std::move(node));
  }

  std::string spelled(const TensorType& type) const { return to_string(type, graph_.symbol_names()); }

  Source& source_;
  text::Scanner& scanner_ = source_.scanner;
  text::ValueReader values_{scanner_};
  std::string_view file_ = source_.file;
  int depth_;
  Graph graph_;
  std::unordered_map<std::string_view, Value> names_;
  std::unordered_set<NodeId> updated_;
  int64_t parts_with_calls_ = 0;
  std::unordered_map<const Callee*, int64_t> parts_of_callees_;
};

}  // namespace

Graph parse_graph(std::string_view text, std::string_view file_name, bool trusted) {
  if (text.size() > kMaxTextBytes) {
    fail({{}, file_name, 1}, "a graph's text has at most {} bytes, not {}", kMaxTextBytes, text.size());
  }
  Source source = {text::Scanner(text), intern(file_name), trusted};
  return Parser(source, 0).parse();
}

}  // namespace hagane::ir
