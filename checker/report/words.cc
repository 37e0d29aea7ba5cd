#include "checker/report/words.h"

#include "absl/strings/str_cat.h"

namespace racecheck {

std::string WithCommas(uint64_t number) {
  std::string digits = std::to_string(number);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string Count(uint64_t number, std::string_view noun) {
  const char* plural = noun.ends_with('s') || noun.ends_with("ch") ? "es" : "s";
  return absl::StrCat(WithCommas(number), " ", View(noun), number == 1 ? "" : plural);
}

std::string Quoted(std::string_view name) {
  return name.empty() ? "(unnamed)" : absl::StrCat("`", View(name), "`");
}

std::string Numbered(std::string_view noun, std::span<const uint32_t> numbers) {
  constexpr int kMaxRuns = 8;
  std::string text(noun);
  if (numbers.size() != 1) text += noun.ends_with('s') ? "es" : "s";
  int runs = 0;
  for (size_t first = 0; first < numbers.size();) {
    if (runs == kMaxRuns) return absl::StrCat(text, " and ", numbers.size() - first, " more");
    size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    absl::StrAppend(&text, runs++ == 0 ? " " : ", ", numbers[first]);
    if (last > first) absl::StrAppend(&text, "-", numbers[last]);
    first = last + 1;
  }
  return text;
}

}  // namespace racecheck
