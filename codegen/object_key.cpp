#include "codegen/object_key.h"

#include <elf.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "codegen/cpu/jit.h"
#include "ir/forks.h"

namespace hagane::codegen {
namespace {

using Segment = ElfW(Phdr);

std::string find_in_notes(std::string_view notes, size_t alignment) {
  const auto padded = [&](size_t bytes) { return (bytes + alignment - 1) / alignment * alignment; };
  for (ElfW(Nhdr) note; notes.size() >= sizeof(note);) {
    std::memcpy(&note, notes.data(), sizeof(note));
    const size_t start = padded(sizeof(note) + note.n_namesz);
    if (start + note.n_descsz > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof(note)).starts_with("GNU")) {
      return std::string(notes.substr(start, note.n_descsz));
    }
    notes.remove_prefix(std::min(padded(start + note.n_descsz), notes.size()));
  }
  return {};
}

/// Stops the walk over the process's modules at the one that this function is in.
int read_build_id(dl_phdr_info* module, size_t /*size*/, void* result) {
  const std::span segments(module->dlpi_phdr, module->dlpi_phnum);
  const uintptr_t own_address = reinterpret_cast<uintptr_t>(&read_build_id) - module->dlpi_addr;
  const auto holds_this_code = [&](const Segment& segment) {
    return segment.p_type == PT_LOAD && own_address - segment.p_vaddr < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, holds_this_code)) return 0;

  std::string& id = *static_cast<std::string*>(result);
  for (const Segment& segment : segments) {
    if (segment.p_type != PT_NOTE || !id.empty()) continue;
    id = find_in_notes({reinterpret_cast<const char*>(module->dlpi_addr + segment.p_vaddr), segment.p_memsz},
                       std::max<size_t>(segment.p_align, 4));
  }
  return 1;
}

/// Lays values out one after another, so that different sequences give different bytes.
class Encoder {
 public:
  template <class... Values>
  void add(const Values&... values) {
    (add_one(values), ...);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  void add_one(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }

  template <class T>
  void add_one(const std::vector<T>& items) {
    add_one(items.size());
    for (const T& item : items) add_one(item);
  }

  void add_one(std::string_view text) {
    add_one(text.size());
    bytes_ += text;
  }

  // Taking these apart makes a new field a compile error here, rather than a wrong hit.
  void add_one(const ir::loop::Type& type) {
    const auto& [dtype, lanes] = type;
    add(dtype, lanes);
  }

  void add_one(const ir::loop::Instruction& instruction) {
    const auto& [kind, type, operands, op, is_unsigned, exact, literal, target, offset, aligned, picks, callee, body,
                 otherwise, origin] = instruction;
    add(kind, type, operands, op, is_unsigned, exact, literal.dtype(), literal.bits(), target, offset, aligned, picks,
        callee, body, otherwise);
  }

  void add_one(const ir::loop::Function& function) {
    const auto& [tasks, scratch_bytes, threads, rounds, buffers, locals, instructions, body] = function;
    add(ir::to_string(tasks), ir::to_string(scratch_bytes), threads, ir::to_string(rounds), buffers, locals,
        instructions, body);
  }

  std::string bytes_;
};

}  // namespace

const std::string& build_id() {
  const ir::ForkDelay delay(ir::Section::Short);
  static const std::string& id = *[] {
    auto* const found = new std::string;  // a static's destructor may still compile
    dl_iterate_phdr(read_build_id, found);
    return found;
  }();
  return id;
}

Digest object_key(const ir::loop::Function& function) {
  const auto& [triple, name, features] = cpu::host_machine();
  Encoder encoder;
  encoder.add(build_id(), triple, name, features, function);
  return digest(encoder.bytes());
}

}  // namespace hagane::codegen
