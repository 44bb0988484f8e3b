#include "examples/text/utf8.h"

#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace text {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kReplacement = "\xEF\xBF\xBD";
constexpr size_t kMaxFileBytes = size_t{1} << 30;

/// The longest start of some text that could begin a character.
struct Sequence {
  enum class Kind : uint8_t { Valid, Invalid, Unfinished };

  Kind kind;
  size_t length;
};

Sequence first_sequence(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {Sequence::Kind::Valid, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Sequence::Kind::Invalid, 1};
  const size_t length = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);

  // The second byte's range rules out overlong forms, surrogates and code points past U+10FFFF.
  uint8_t low = 0x80;
  uint8_t high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF4) high = 0x8F;
  for (size_t i = 1; i < length; ++i, low = 0x80, high = 0xBF) {
    if (i == text.size()) return {Sequence::Kind::Unfinished, i};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {Sequence::Kind::Invalid, i};
  }
  return {Sequence::Kind::Valid, length};
}

}  // namespace

std::string read_file(const std::string& path) {
  const auto failure = [&] { return std::system_error(errno, std::generic_category(), "cannot read " + path); };
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) throw failure();

  std::string contents;
  std::array<char, 1 << 16> block{};
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    if (contents.size() + count > kMaxFileBytes) throw std::runtime_error(path + " is larger than 1 GiB");
    contents.append(block.data(), count);
  }
  if (std::ferror(file.get()) != 0) throw failure();

  require_utf8(contents, path);
  if (contents.starts_with(kByteOrderMark)) contents.erase(0, kByteOrderMark.size());
  return contents;
}

void require_utf8(std::string_view text, std::string_view what) {
  for (size_t offset = 0; offset < text.size();) {
    const auto [kind, length] = first_sequence(text.substr(offset));
    if (kind != Sequence::Kind::Valid) {
      throw std::runtime_error(fmt::format("{} is not UTF-8 text: see byte {}", what, offset));
    }
    offset += length;
  }
}

std::string_view first_character(std::string_view text) { return text.substr(0, first_sequence(text).length); }

std::string Utf8Stream::push(std::string_view bytes) {
  pending_ += bytes;
  std::string characters;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const auto [kind, length] = first_sequence(rest);
    if (kind == Sequence::Kind::Unfinished) break;
    characters += kind == Sequence::Kind::Valid ? rest.substr(0, length) : kReplacement;
    rest.remove_prefix(length);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return characters;
}

std::string Utf8Stream::finish() { return std::string(std::exchange(pending_, {}).empty() ? "" : kReplacement); }

}  // namespace text
