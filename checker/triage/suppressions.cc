#include "checker/triage/suppressions.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "checker/report/enums.h"
#include "checker/triage/lines.h"
#include "common/status.h"
#include "re2/re2.h"

namespace racecheck::checker {
namespace {

using Pattern = Suppression::Pattern;

absl::StatusOr<std::optional<Kind>> ParseKind(const Line& line, const std::string& word) {
  if (word == "*") return std::nullopt;
  std::vector<std::string> names;
  for (const KindInfo& info : AllKinds()) {
    if (info.kind == Kind::kDivergence) continue;  // `diff` takes no suppressions.
    if (info.name == word) return info.kind;
    names.emplace_back(info.name);
  }
  return line.Error(
      absl::StrCat("`", word, "` is not a kind of finding; use * or ", absl::StrJoin(names, ", ")));
}

absl::StatusOr<Pattern> ParsePattern(const Line& line, absl::string_view word) {
  Pattern pattern;
  if (absl::ConsumePrefix(&word, "file=")) {
    pattern.subject = Pattern::Subject::kFile;
  } else if (absl::ConsumePrefix(&word, "function=")) {
    pattern.subject = Pattern::Subject::kFunction;
  }
  RE2::Options options;
  options.set_log_errors(false);
  options.set_dot_nl(true);
  pattern.expression = std::make_shared<RE2>(absl::StrReplaceAll(word, {{"\"", ""}}), options);
  if (pattern.expression->ok()) return pattern;
  return line.Error(absl::StrCat("`", word, "` is not an RE2 pattern (",
                                 pattern.expression->error(), "); any text is `.*`"));
}

// Fills in the rule and the reason, and returns the rule's words.
absl::StatusOr<std::vector<std::string>> Split(const Line& line, report::Suppression& written) {
  static const LazyRE2 kWord = {R"(\s*((?:[^\s"]|"[^"]*")+)(?:\s+|$))"};
  std::vector<std::string> words;
  re2::StringPiece rest = line.text;
  for (std::string word; !rest.empty(); words.push_back(word)) {
    if (!RE2::Consume(&rest, *kWord, &word)) return line.Error("a quote is not closed");
    if (word == "because") break;
    if (word.find("\u201c") != std::string::npos || word.find("\u201d") != std::string::npos) {
      return line.Error("a pattern has a curly quote; use \"");
    }
  }
  if (words.empty() || rest.empty()) {
    return line.Error("a suppression needs a kind and a reason: KIND [PATTERN]... because REASON");
  }
  written.set_source(line.source);
  written.set_rule(absl::StrJoin(words, " "));
  written.set_reason(std::string(rest));
  return words;
}

absl::StatusOr<Suppression> Parse(const Line& line) {
  Suppression suppression;
  ASSIGN_OR_RETURN(std::vector<std::string> words, Split(line, suppression.written));
  suppression.only_possible = words.size() > 1 && words.front() == "possible";
  if (suppression.only_possible) words.erase(words.begin());
  ASSIGN_OR_RETURN(suppression.kind, ParseKind(line, words.front()));
  if (!suppression.kind && words.size() == 1) return line.Error("* needs a pattern");
  if (words.size() > 3) {
    return line.Error("a suppression has at most two patterns; put one with spaces in quotes");
  }
  for (size_t i = 1; i < words.size(); ++i) {
    ASSIGN_OR_RETURN(Pattern pattern, ParsePattern(line, words[i]));
    suppression.patterns.push_back(std::move(pattern));
  }
  return suppression;
}

}  // namespace

bool Pattern::Matches(const report::Op& op) const {
  if (subject == Subject::kName) {
    return RE2::FullMatch(op.name(), *expression) ||
           (op.has_raw_name() && RE2::FullMatch(op.raw_name(), *expression));
  }
  return std::ranges::any_of(op.frames(), [&](const report::Frame& frame) {
    return RE2::FullMatch(subject == Subject::kFile ? frame.file() : frame.function(), *expression);
  });
}

bool Suppression::Matches(const report::Finding& finding) const {
  // Accepting what could not be checked changes the verdict's meaning, so it takes saying so.
  const Kind found = report::KindOf(finding);
  if (kind ? found != kind : found == Kind::kUnchecked) return false;
  if (only_possible && !finding.has_possible_because()) return false;
  if (patterns.empty()) return true;
  return std::ranges::any_of(finding.ops(), [&](const report::Op& first) {
    const auto is_second = [&](const report::Op& second) {
      return &second != &first && patterns.back().Matches(second);
    };
    return patterns.front().Matches(first) &&
           (patterns.size() == 1 || std::ranges::any_of(finding.ops(), is_second));
  });
}

absl::StatusOr<std::vector<Suppression>> ParseSuppressions(const std::string& name,
                                                           std::string_view text) {
  ASSIGN_OR_RETURN(const std::vector<Line> lines, EntriesOf(name, text, "suppressions"));
  std::vector<Suppression> suppressions;
  for (const Line& line : lines) {
    ASSIGN_OR_RETURN(Suppression suppression, Parse(line));
    suppressions.push_back(std::move(suppression));
  }
  return suppressions;
}

}  // namespace racecheck::checker
