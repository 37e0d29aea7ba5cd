#include "runtime/text/splitter.h"

#include <re2/re2.h>

#include "common/status.h"

namespace racecheck::runtime {
namespace {

constexpr std::string_view kLookAheadEnding = R"(|\s+(?!\S)|\s+)";
constexpr const char* kWhiteSpace = R"(\t-\r\x{85}\p{Z})";

// RE2 reads \s and \d as ASCII only.
std::string SpellOutClasses(std::string_view pattern) {
  std::string spelled;
  bool in_class = false;
  while (!pattern.empty()) {
    const std::string_view atom = pattern.substr(0, pattern.front() == '\\' ? 2 : 1);
    pattern.remove_prefix(atom.size());
    if (atom == "[" || atom == "]") in_class = atom == "[";
    if (atom == R"(\s)") {
      spelled += in_class ? kWhiteSpace : absl::StrCat("[", kWhiteSpace, "]");
    } else if (atom == R"(\S)" && !in_class) {
      absl::StrAppend(&spelled, "[^", kWhiteSpace, "]");
    } else {
      spelled += atom == R"(\d)" ? R"(\p{Nd})" : atom;
    }
  }
  return spelled;
}

size_t StartOfLastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && (text[start] & 0xC0) == 0x80) --start;
  return start;
}

}  // namespace

absl::StatusOr<Splitter> Splitter::Compile(std::string pattern) {
  const bool looks_ahead = pattern.ends_with(kLookAheadEnding);
  if (looks_ahead) {
    pattern.resize(pattern.size() - kLookAheadEnding.size());
    pattern += R"(|(\s+))";
  }
  Splitter splitter;
  splitter.pattern_ = std::make_shared<RE2>(SpellOutClasses(pattern), RE2::Quiet);
  if (!splitter.pattern_->ok()) {
    return InvalidInput("unsupported split pattern: ", splitter.pattern_->error());
  }
  if (RE2::FullMatch("", *splitter.pattern_))
    return InvalidInput("the split pattern matches no text");
  if (looks_ahead) splitter.spaces_group_ = splitter.pattern_->NumberOfCapturingGroups();
  return splitter;
}

void Splitter::Split(std::string_view text, std::vector<std::string_view>& pieces) const {
  std::vector<re2::StringPiece> groups(spaces_group_ + 1);
  size_t done = 0;
  while (done < text.size() &&
         pattern_->Match({text.data(), text.size()}, done, text.size(), RE2::UNANCHORED,
                         groups.data(), spaces_group_ + 1) &&
         !groups[0].empty()) {
    const size_t start = groups[0].data() - text.data();
    std::string_view match = text.substr(start, groups[0].size());
    // Before other text, a run of spaces leaves its last one to start the next piece.
    if (spaces_group_ > 0 && !groups.back().empty() && start + match.size() < text.size()) {
      if (const size_t last = StartOfLastCharacter(match); last > 0) match = match.substr(0, last);
    }
    if (start > done) pieces.push_back(text.substr(done, start - done));
    pieces.push_back(match);
    done = start + match.size();
  }
  if (done < text.size()) pieces.push_back(text.substr(done));
}

}  // namespace racecheck::runtime
