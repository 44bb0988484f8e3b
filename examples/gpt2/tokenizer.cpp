#include "examples/gpt2/tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/core.h>
#include <pcre2.h>

#include <memory>
#include <queue>
#include <sstream>
#include <stdexcept>
#include <unordered_map>

#include "examples/gpt2/json_file.h"
#include "examples/text/utf8.h"

namespace gpt2 {
namespace {

constexpr std::string_view kEndOfText = "<|endoftext|>";

/// Contractions, then letters, digits or symbols with one space before them, then white space. That is spelled out
/// because PCRE2's \s also takes U+180E, which Unicode no longer counts.
constexpr std::string_view kWordPattern = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\t-\r\x85\p{Z}\p{L}\p{N}]+)"
                                          R"(|[\t-\r\x85\p{Z}]+(?![^\t-\r\x85\p{Z}])|[\t-\r\x85\p{Z}]+)";

std::vector<std::string_view> split_into_words(std::string_view text) {
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  const std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> pattern(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(kWordPattern.data()), kWordPattern.size(), PCRE2_UTF, &error,
                    &error_offset, nullptr),
      pcre2_code_free);
  if (!pattern) throw std::runtime_error("this build of PCRE2 does not support Unicode");
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(pcre2_match_data_create(1, nullptr),
                                                                             pcre2_match_data_free);
  std::vector<std::string_view> words;
  while (!text.empty()) {
    const int status = pcre2_match(pattern.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                                   PCRE2_ANCHORED | PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (status < 0) throw std::runtime_error(fmt::format("cannot split the text into words: PCRE2 error {}", status));
    words.push_back(text.substr(0, pcre2_get_ovector_pointer(match.get())[1]));
    text.remove_prefix(words.back().size());
  }
  return words;
}

/// The files spell each byte as a visible character: itself if it is one in Latin-1, or else the next from U+0100.
std::array<std::string, 256> byte_spellings() {
  std::array<std::string, 256> spellings;
  int spare = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int code = visible ? byte : spare++;
    if (code < 0x80) {
      spellings[byte] = {static_cast<char>(code)};
    } else {
      spellings[byte] = {static_cast<char>(0xC0 | code >> 6), static_cast<char>(0x80 | (code & 0x3F))};
    }
  }
  return spellings;
}

std::string unspell(std::string_view spelling, const std::unordered_map<std::string_view, char>& bytes) {
  std::string result;
  while (!spelling.empty()) {
    const std::string_view character = text::first_character(spelling);
    const auto found = bytes.find(character);
    result += found != bytes.end() ? std::string_view(&found->second, 1) : character;
    spelling.remove_prefix(character.size());
  }
  return result;
}

}  // namespace

Tokenizer::Tokenizer(const std::string& folder) {
  const std::string vocabulary_path = folder + "/vocab.json";
  const nlohmann::json vocabulary = read_json_object(vocabulary_path);
  const std::array<std::string, 256> spellings = byte_spellings();
  std::unordered_map<std::string_view, char> spelled_bytes;
  for (int byte = 0; byte < 256; ++byte) spelled_bytes[spellings[byte]] = static_cast<char>(byte);

  bytes_.resize(vocabulary.size());
  for (const auto& [spelling, token] : vocabulary.items()) {
    if (!token.is_number_unsigned() || token.get<size_t>() >= bytes_.size() || !bytes_[token].empty()) {
      throw std::runtime_error(fmt::format("{}: token \"{:.40}\" needs a number of its own below {}", vocabulary_path,
                                           spelling, bytes_.size()));
    }
    bytes_[token] = unspell(spelling, spelled_bytes);
  }

  const auto token_of = [&](const std::string& spelling, std::string_view needed_by) {
    const auto found = vocabulary.find(spelling);
    if (found != vocabulary.end()) return found->get<int64_t>();
    throw std::runtime_error(fmt::format("{} lacks \"{:.40}\", which {} needs", vocabulary_path, spelling, needed_by));
  };
  for (int byte = 0; byte < 256; ++byte) byte_tokens_[byte] = token_of(spellings[byte], "GPT-2");
  end_of_text_ = token_of(std::string(kEndOfText), "GPT-2");

  const std::string merges_path = folder + "/merges.txt";
  std::istringstream lines(text::read_file(merges_path));
  std::string line;
  for (size_t number = 1; std::getline(lines, line); ++number) {
    if (line.ends_with('\r')) line.pop_back();
    if (line.empty() || line.starts_with("#version")) continue;
    const size_t space = line.find(' ');
    if (space == std::string::npos) {
      throw std::runtime_error(fmt::format("{}:{}: expected two tokens and a space between", merges_path, number));
    }
    const std::string left = line.substr(0, space);
    const std::string right = line.substr(space + 1);
    merges_.try_emplace({token_of(left, merges_path), token_of(right, merges_path)},
                        Merge{number, token_of(left + right, merges_path)});
  }
  if (merges_.empty()) throw std::runtime_error(merges_path + " holds no merges");
}

std::vector<int64_t> Tokenizer::encode(std::string_view text) const {
  text::require_utf8(text, "the prompt");
  std::vector<int64_t> tokens;
  while (true) {
    const size_t end = text.find(kEndOfText);
    for (const std::string_view word : split_into_words(text.substr(0, end))) encode_word(word, tokens);
    if (end == std::string_view::npos) return tokens;
    tokens.push_back(end_of_text_);
    text.remove_prefix(end + kEndOfText.size());
  }
}

void Tokenizer::encode_word(std::string_view word, std::vector<int64_t>& tokens) const {
  // A linked list of pieces, each at the position of its first byte.
  struct Piece {
    int64_t token;
    int64_t previous;
    int64_t next;
  };
  constexpr int64_t kMergedAway = -1;
  const int64_t length = std::ssize(word);
  std::vector<Piece> pieces;
  for (int64_t i = 0; i < length; ++i) pieces.push_back({byte_tokens_[static_cast<uint8_t>(word[i])], i - 1, i + 1});

  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || pieces[left].next == length) return nullptr;
    const auto found = merges_.find({pieces[left].token, pieces[pieces[left].next].token});
    return found != merges_.end() ? &found->second : nullptr;
  };
  using Candidate = std::pair<size_t, int64_t>;  // the lowest rank goes first, and then the leftmost
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto propose = [&](int64_t left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };

  for (int64_t i = 0; i < length; ++i) propose(i);
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // one of its pieces has been merged since
    Piece& right = pieces[pieces[left].next];
    pieces[left].token = merge->token;
    pieces[left].next = right.next;
    right.token = kMergedAway;
    if (right.next < length) pieces[right.next].previous = left;
    propose(pieces[left].previous);
    propose(left);
  }
  for (int64_t i = 0; i < length; i = pieces[i].next) tokens.push_back(pieces[i].token);
}

std::string_view Tokenizer::bytes_of(int64_t token) const {
  return token < size() ? std::string_view(bytes_[token]) : std::string_view();
}

}  // namespace gpt2
