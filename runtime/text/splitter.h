// Cuts text into the pieces that byte-pair merges stay inside, by a tokenizer's own pattern.
// Such patterns are written for an engine with look-ahead and a Unicode \s. RE2 has neither, so \s
// is spelled out, and the one look-ahead in common use, the ending `\s+(?!\S)|\s+`, is emulated.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace re2 {
class RE2;
}  // namespace re2

namespace racecheck::runtime {

class Splitter {
 public:
  static absl::StatusOr<Splitter> Compile(std::string pattern);

  // Appends each match and each stretch between matches. Together they are `text`, valid UTF-8.
  void Split(std::string_view text, std::vector<std::string_view>& pieces) const;

 private:
  std::shared_ptr<const re2::RE2> pattern_;
  int spaces_group_ = 0;  // The group that stands for the emulated ending, if there is one.
};

}  // namespace racecheck::runtime
