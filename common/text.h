// Turns the bytes of any text file into UTF-8. RapidJSON tells UTF-8, UTF-16 and UTF-32 apart, by
// the byte-order mark or else by the first four bytes, and converts them. It is only headers, so
// the recorder can use this too.
//
// UTF-8 passes through unchecked. Each reader refuses a stray byte where it matters, with its line,
// and one in a comment harms nothing.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace racecheck {

inline constexpr char kUndecodable[] = "the text is not valid UTF-16 or UTF-32";

class TextDecoder {
 public:
  // Gives the next bytes, or none at the end. They stay valid until the next call. The first block
  // has at least four bytes, if the file does.
  using Blocks = std::function<std::string_view()>;

  explicit TextDecoder(Blocks blocks);
  ~TextDecoder();

  // Valid until the next call, and empty at the end. A cut inside the last character is no failure.
  std::string_view Next();

  // Whether the text ended early, at a character that is not valid.
  bool failed() const;

 private:
  class Impl;
  const std::unique_ptr<Impl> impl_;
};

struct DecodedText {
  std::string utf8;
  bool failed = false;  // As for TextDecoder.
};

DecodedText DecodeText(std::string_view bytes);

}  // namespace racecheck
