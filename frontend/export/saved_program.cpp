#include "frontend/export/saved_program.h"

#include <sys/mman.h>
#include <xxhash.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "ir/text.h"
#include "ir/text/value_reader.h"
#include "runtime/allocator.h"

namespace hagane::detail {
namespace {

using Relation = ir::Constraint::Relation;

constexpr std::string_view kMagic = "\x89HAGANE\n";
constexpr uint64_t kVersion = 1;
constexpr uint64_t kMaxListLength = 250'000;
constexpr int64_t kWord = 8;
constexpr int64_t kHeaderBytes = 3 * kWord;
constexpr int64_t kChecksumBytes = 2 * kWord;

class Encoder {
 public:
  void number(uint64_t value) { bytes.append(reinterpret_cast<const char*>(&value), kWord); }
  void text(std::string_view text) {
    number(text.size());
    bytes += text;
  }

  std::string bytes;
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : bytes_(bytes) {}

  std::string_view take(uint64_t count) {
    if (count > bytes_.size() - position_) ir::fail({}, "a part of {} bytes runs past the end", count);
    position_ += count;
    return bytes_.substr(position_ - count, count);
  }
  uint64_t number() {
    uint64_t value = 0;
    std::memcpy(&value, take(kWord).data(), kWord);
    return value;
  }
  std::string_view text() { return take(number()); }
  /// The length of a list.
  uint64_t count() {
    const uint64_t length = number();
    if (length > kMaxListLength) ir::fail({}, "a list has {} items, of at most {}", length, kMaxListLength);
    return length;
  }

  int64_t position() const { return static_cast<int64_t>(position_); }
  void align() { take(runtime::align_up(position()) - position()); }

 private:
  std::string_view bytes_;
  size_t position_ = 0;
};

void encode(const ir::Constraint& constraint, Encoder& out) {
  out.number(static_cast<uint64_t>(constraint.relation));
  out.text(to_string(ir::Attributes{ir::attr::kSizes({constraint.left, constraint.right})}));
}

std::vector<ir::Constraint> decode_constraints(Decoder& in, size_t symbols) {
  ir::text::Scanner scanner("");
  ir::text::ValueReader reader(scanner);
  std::vector<std::string> names(symbols);
  for (size_t id = 0; id < symbols; ++id) reader.declare_symbol(names[id] = fmt::format("s{}", id));
  std::vector<ir::Constraint> constraints;
  for (uint64_t left = in.count(); left > 0; --left) {
    const uint64_t relation = in.number();
    scanner = ir::text::Scanner(in.text());
    scanner.next_line();
    const ir::Attribute attribute = reader.attribute();
    const auto* const sides = std::get_if<ir::Shape>(&attribute.value);
    if (sides == nullptr || sides->size() != 2 || relation > static_cast<uint64_t>(Relation::LessOrEqual))
      ir::fail({}, "a constraint is malformed");
    constraints.push_back({sides->front(), static_cast<Relation>(relation), sides->back()});
  }
  return constraints;
}

void encode(const codegen::TuningRecord& record, Encoder& out) {
  out.text(record.machine);
  out.text(record.kernel);
  out.text(record.summary);
  out.number(std::bit_cast<uint64_t>(record.budget));
  out.number(record.complete ? 1 : 0);
  out.number(record.choices.size());
  for (const auto& [name, value] : record.choices) {
    out.text(name);
    out.number(value);
  }
}

codegen::TuningRecord decode_record(Decoder& in) {
  codegen::TuningRecord record = {std::string(in.text()), std::string(in.text()), std::string(in.text())};
  record.budget = std::bit_cast<double>(in.number());
  if (!std::isfinite(record.budget) || record.budget < 0) ir::fail({}, "a tuning record is malformed");
  record.complete = in.number() != 0;
  for (uint64_t left = in.count(); left > 0; --left) {
    const std::string name(in.text());
    record.choices[name] = static_cast<int64_t>(in.number());
  }
  return record;
}

/// All that lies between the header and the weights.
std::string encode_contents(const StaticProgram& program) {
  Encoder out;
  out.text(to_string(program.graph));
  out.number(program.arguments());
  out.number(program.constraints.size());
  for (const ir::Constraint& constraint : program.constraints) encode(constraint, out);
  out.number(program.carried.records.size());
  for (const codegen::TuningRecord& record : program.carried.records) encode(record, out);
  out.number(program.carried.objects.size());
  for (const auto& [key, object] : program.carried.objects) {
    out.number(key.high);
    out.number(key.low);
    out.text(object);
  }
  return std::move(out.bytes);
}

/// It has a null pointer for each weight.
StaticProgram decode_contents(Decoder& in, bool trusted) {
  StaticProgram program = {.graph = ir::parse_graph(in.text(), {}, trusted)};
  const size_t inputs = program.graph.inputs().size();
  const uint64_t arguments = in.number();
  if (arguments > inputs) ir::fail({}, "{} of the graph's {} inputs are arguments", arguments, inputs);
  program.weights.resize(inputs - arguments);
  program.constraints = decode_constraints(in, program.graph.symbols.size());
  for (uint64_t left = in.count(); left > 0; --left) program.carried.records.push_back(decode_record(in));
  for (uint64_t left = in.count(); left > 0; --left) {
    const codegen::Digest key = {in.number(), in.number()};
    const std::string_view object = in.text();
    if (trusted) program.carried.objects.emplace(key, object);
  }
  return program;
}

void place_weights(Decoder& in, const WeightBytes& file, StaticProgram& program) {
  for (int input = program.arguments(); input < std::ssize(program.graph.inputs()); ++input) {
    if (!std::ranges::all_of(program.input_type(input).shape, &ir::Expr::is_constant))
      ir::fail({}, "the weight {} has no fixed size", quote(program.graph.inputs()[input].name));
    in.align();
    program.weights[input - program.arguments()] = {file, file.get() + in.position()};
    in.take(program.weight(input).size());
    if (program.input_type(input).dtype != DType::Bool) continue;
    // Kernels take a bool for 0 or 1.
    std::ranges::replace_if(program.weight(input), [](std::byte it) { return it > std::byte{1}; }, std::byte{1});
  }
  in.align();
}

class SavedFile : public InputFile {
 public:
  using InputFile::InputFile;

  void check_header() const {
    const std::string start = read(0, std::min<int64_t>(size(), kMagic.size()));
    if (!kMagic.starts_with(start)) fail("not a saved program: it does not begin with Hagane's magic string");
    if (size() < kHeaderBytes + kChecksumBytes) fail("the file is truncated: it has only {} bytes", size());
    if (const uint64_t version = read_little_endian(kWord, kWord); version != kVersion)
      fail("the file is of version {}, and this release reads version {}", version, kVersion);
    if (const uint64_t whole = read_little_endian(2 * kWord, kWord); std::cmp_not_equal(whole, size())) {
      fail("the file is {}: it has {} bytes, not {}", std::cmp_less(size(), whole) ? "truncated" : "corrupt", size(),
           whole);
    }
  }

  /// Writes, as to a program's state, stay in this process.
  WeightBytes map() const {
    void* const start =
        ::mmap(nullptr, size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor_.number(), 0);
    if (start == MAP_FAILED) fail_with_errno("map");
    return {static_cast<std::byte*>(start), [bytes = size()](std::byte* mapped) { ::munmap(mapped, bytes); }};
  }
};

class ChecksummedFile {
 public:
  ChecksummedFile(const std::string& path, const ir::Origin& origin) : file_(path, origin) {
    if (!hash_) throw std::bad_alloc();
    XXH3_128bits_reset(hash_.get());
  }

  /// With zeros after it, up to where a weight may start.
  void write_padded(std::string_view bytes) {
    const std::string padding(runtime::align_up(std::ssize(bytes)) - bytes.size(), '\0');
    for (const std::string_view part : {bytes, std::string_view(padding)}) {
      XXH3_128bits_update(hash_.get(), part.data(), part.size());
      file_.write(part);
    }
  }

  void commit() {
    const XXH128_hash_t checksum = XXH3_128bits_digest(hash_.get());
    file_.write_little_endian(checksum.high64, kWord);
    file_.write_little_endian(checksum.low64, kWord);
    file_.commit();
  }

 private:
  OutputFile file_;
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash_{XXH3_createState(), XXH3_freeState};
};

}  // namespace

bool is_saved_program(const InputFile& file) {
  return file.size() >= std::ssize(kMagic) && file.read(0, kMagic.size()) == kMagic;
}

StaticProgram read_program(const std::string& path, bool trusted, const ir::Origin& origin) {
  const SavedFile file(path, origin);
  file.check_header();
  const WeightBytes mapped = file.map();
  const std::string_view whole(reinterpret_cast<const char*>(mapped.get()), file.size());
  const std::string_view covered = whole.substr(0, whole.size() - kChecksumBytes);
  Decoder end(whole.substr(covered.size()));
  if (codegen::digest(covered) != codegen::Digest{end.number(), end.number()})
    file.fail("the file is corrupt: its checksum does not match");

  try {
    Decoder in(covered);
    in.take(kHeaderBytes);
    StaticProgram program = decode_contents(in, trusted);
    place_weights(in, mapped, program);
    if (in.position() != std::ssize(covered)) ir::fail({}, "there are bytes after the last weight");
    return program;
  } catch (const Error& error) {
    file.fail("the program is malformed: {}", error.what());
  }
}

void write_program(const StaticProgram& program, const std::string& path, const ir::Origin& origin) {
  const std::string contents = encode_contents(program);
  try {  // the text form has limits that a graph in memory has not
    Decoder in(contents);
    decode_contents(in, false);
  } catch (const Error& error) {
    ir::fail(origin, "the program could not be loaded again, so it is not saved: {}", error.what());
  }

  const int inputs = static_cast<int>(program.graph.inputs().size());
  int64_t bytes = runtime::align_up(kHeaderBytes + std::ssize(contents)) + kChecksumBytes;
  for (int input = program.arguments(); input < inputs; ++input)
    bytes += runtime::align_up(std::ssize(program.weight(input)));
  Encoder header = {std::string(kMagic)};
  header.number(kVersion);
  header.number(bytes);

  ChecksummedFile file(path, origin);
  file.write_padded(header.bytes + contents);
  for (int input = program.arguments(); input < inputs; ++input) {
    const std::span weight = program.weight(input);
    file.write_padded({reinterpret_cast<const char*>(weight.data()), weight.size()});
  }
  file.commit();
}

}  // namespace hagane::detail
