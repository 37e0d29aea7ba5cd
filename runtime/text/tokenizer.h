// Text to tokens and back, as a byte-level BPE tokenizer.json describes it: added tokens are
// matched first, and the text between them is normalised, split and merged. A file that asks for
// anything else is refused, so the ids are those of Hugging Face's tokenizers or there are none.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/files/json.h"

namespace racecheck::runtime {

class Tokenizer {
 public:
  static absl::StatusOr<Tokenizer> Parse(const Json& file);
  // Token i is byte i.
  static Tokenizer PlainBytes();

  // The text's tokens alone. It must be valid UTF-8.
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text) const;
  // What the file puts before every text, such as a beginning-of-sequence token.
  const std::vector<int32_t>& prefix() const;

  // A token's bytes, which may be part of a character; none for an unused id.
  std::string_view Decode(int32_t token) const;
  std::optional<int32_t> FindAddedToken(std::string_view text) const;

 private:
  struct Tables;

  std::shared_ptr<const Tables> tables_;
};

}  // namespace racecheck::runtime
