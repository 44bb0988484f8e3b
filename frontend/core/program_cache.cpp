#include "frontend/core/program_cache.h"

#include <hagane/cuda.h>
#include <xxhash.h>

#include <deque>
#include <map>

#include "codegen/verify/verify.h"
#include "frontend/core/generalize.h"
#include "frontend/core/node.h"
#include "frontend/core/odd_sizes.h"
#include "ir/callee.h"

namespace hagane::detail {
namespace {

constexpr size_t kMaxStructures = 512;
constexpr size_t kMaxProgramsPerStructure = 8;

using Key = std::pair<uint64_t, uint64_t>;

/// Hashes everything about a graph and its site but its Numbers.
class StructureHasher {
 public:
  StructureHasher(const ir::Graph& graph, const Site& site) {
    add(names_every_line_);
    add(codegen::verifies_everything());
    add(are_sizes_odd());
    add(site.device);
    if (site.device.is_cuda()) {
      add(site.tf32);
      add(site.inputs);
      add(site.outputs);
    }
    for (ir::NodeId id = 0; id < graph.size(); ++id) add_node(graph, graph[id]);
    add(graph.outputs.size());
    for (const ir::Port& output : graph.outputs) add(output.value);
    for (const ir::Update& update : graph.updates) {
      add(update.input);
      add(update.value);
    }
  }

  Key key() const {
    const XXH128_hash_t hash = XXH3_128bits(words_.data(), words_.size() * sizeof(uint64_t));
    return {hash.low64, hash.high64};
  }

 private:
  void add_node(const ir::Graph& graph, const ir::Node& node) {
    add(static_cast<int>(node.op));
    add(node.operands);
    for (const ir::Attribute& attribute : node.attributes.items()) {
      std::visit([&](const auto& value) { add(value); }, attribute.value);
    }
    std::vector<ir::TensorType> operands;
    for (const ir::Value operand : node.operands) operands.push_back({graph.type(operand).dtype});
    if (names_every_line_ || can_fail(node.op, operands)) {  // the program's labels or messages name the line
      add(std::hash<std::string_view>()(node.origin.op));
      add(std::hash<std::string_view>()(node.origin.file));
      add(node.origin.line);
      add(node.origin.backward);
      add(std::hash<std::string_view>()(node.origin.scope));
    }
  }

  void add(std::integral auto value) { words_.push_back(static_cast<uint64_t>(value)); }
  void add(double value) { add(std::bit_cast<uint64_t>(value)); }
  void add(Device device) { add(device.is_cuda() ? device.index : -1); }
  void add(DType dtype) { add(static_cast<int>(dtype)); }
  void add(const ir::Literal& literal) { add(literal.dtype()); }
  void add(const ir::Expr& /*size*/) {}
  void add(const ir::CalleeRef& callee) { words_.insert(words_.end(), callee->digest.begin(), callee->digest.end()); }
  void add(ir::Value value) { add(static_cast<uint64_t>(value.node) << 32 | value.result); }
  template <class T>
  void add(const std::vector<T>& list) {
    add(list.size());
    for (const T& item : list) add(item);
  }

  bool names_every_line_ = runtime::is_recording() || codegen::verifies_everything();
  std::vector<uint64_t> words_;
};

struct Version {
  Pattern pattern;
  Executable program;
};

struct Structure {
  Variation variation;
  std::deque<Version> versions;
  uint64_t last_use = 0;
};

Structure& find_structure(const ir::Graph& graph, const Site& site) {
  static auto& structures = *new std::map<Key, Structure>;
  static uint64_t clock = 0;
  Structure& found = structures[StructureHasher(graph, site).key()];
  found.last_use = ++clock;
  if (structures.size() > kMaxStructures) {
    structures.erase(std::ranges::min_element(structures, {}, [](const auto& entry) { return entry.second.last_use; }));
  }
  return found;
}

const Version& add_version(Structure& structure, const ir::Graph& graph, Site& site, const Numbers& numbers) {
  structure.variation.observe(numbers);
  Generalized general = generalize(graph, numbers, structure.variation);
  const passes::PassLog log = codegen::open_dump({}, "lazy");
  log.record("captured", general.graph);
  site.inputs.resize(general.graph.inputs().size());  // the constants that vary come from the CPU
  Version version = {std::move(general.pattern), Executable(std::move(general.graph), site, log)};
  if (structure.versions.size() == kMaxProgramsPerStructure) structure.versions.pop_front();
  return structure.versions.emplace_back(std::move(version));
}

}  // namespace

void run_cached(const ir::Graph& graph, Site site, std::vector<void*> inputs, std::vector<void*> outputs) {
  site.tf32 = site.device.is_cuda() && cuda::allow_tf32();
  Structure& structure = find_structure(graph, site);
  Numbers numbers = numbers_of(graph);
  const auto found =
      std::ranges::find_if(structure.versions, [&](const Version& old) { return old.pattern.fits(numbers); });
  const Version& version = found != structure.versions.end() ? *found : add_version(structure, graph, site, numbers);
  for (size_t i = 0; i < numbers.constants.size(); ++i) {
    if (!version.pattern.constants[i]) inputs.push_back(&numbers.constants[i]);
  }
  version.program.run_checked(inputs, outputs, version.pattern.symbols(numbers));
}

}  // namespace hagane::detail
