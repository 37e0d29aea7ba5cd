// What the matchers ask of a report. Not for programs to use: it may change in any version.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "racecheck/check.h"

namespace racecheck::internal {

// Is there a finding of this kind, with an op for each name? With no kind: is the report clean?
struct Question {
  std::optional<std::string> kind;
  std::vector<std::string> names;
};

struct Answer {
  bool yes = false;
  std::string doubt;  // Why neither yes nor no is known, or empty.
};

Answer Ask(const Question& question, const Report& report);
// "is race-free", "has no finding of kind `write-write` with `a` and `b`".
std::string Describe(const Question& question, bool negated);

}  // namespace racecheck::internal
