#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace gpt2 {

/// GPT-2's byte-level byte-pair encoding. Text is cut into words, each word into bytes, and neighbours within a word
/// are merged in the order that training found them.
class Tokenizer {
 public:
  /// Reads vocab.json and merges.txt from `folder`.
  explicit Tokenizer(const std::string& folder);

  /// The tokens of UTF-8 text, in which "<|endoftext|>" stands for the token of that name.
  std::vector<int64_t> encode(std::string_view text) const;

  /// The bytes of a token, which need not be whole characters. A token past the vocabulary has none.
  std::string_view bytes_of(int64_t token) const;

  int64_t size() const { return std::ssize(bytes_); }

 private:
  struct Merge {
    size_t rank;
    int64_t token;
  };

  void encode_word(std::string_view word, std::vector<int64_t>& tokens) const;

  std::vector<std::string> bytes_;  // of each token
  std::array<int64_t, 256> byte_tokens_{};
  std::map<std::pair<int64_t, int64_t>, Merge> merges_;
  int64_t end_of_text_ = 0;
};

}  // namespace gpt2
