// The schedule file, version 1. docs/confirm.md gives its meaning.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "common/result.h"

namespace racecheck::capture {

// An op's index in its trace, and for an op of a graph its place in that launch, from 1.
using OpNumber = std::pair<uint64_t, uint64_t>;

struct ScheduledOp {
  OpNumber number;
  std::string site;  // Empty if the file does not say.
  int line = 0;
};

// An error names the file.
Result<std::vector<ScheduledOp>> ReadSchedule(const std::string& path);

// A message about one line of the file.
std::string AtLine(const std::string& path, int line, const std::string& fault);

}  // namespace racecheck::capture
