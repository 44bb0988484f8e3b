// Text files and UTF-8, for both language models.
#pragma once

#include <string>
#include <string_view>

namespace text {

/// The contents of a UTF-8 file, without its byte-order mark. Throws if it cannot be read or is not UTF-8.
std::string read_file(const std::string& path);

/// Throws, naming `what`, unless `text` is UTF-8.
void require_utf8(std::string_view text, std::string_view what);

/// The bytes of the first character of `text`, which is UTF-8 and not empty.
std::string_view first_character(std::string_view text);

/// Makes UTF-8 of bytes that arrive in pieces, which may end in the middle of a character. Bytes that belong to no
/// character become U+FFFD, in the way that Unicode recommends.
class Utf8Stream {
 public:
  /// The characters that `bytes` complete.
  std::string push(std::string_view bytes);
  /// What stands for a last, unfinished character.
  std::string finish();

 private:
  std::string pending_;
};

}  // namespace text
