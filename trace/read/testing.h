// Reads a trace to its end and says, in short lines that a test can match, what the reader gave.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trace/input.h"

namespace racecheck::trace {

struct Reading {
  std::vector<std::string> lines;  // Declarations and ops, in order, by index.
  std::string error;               // Empty if the trace is valid.
  bool cut = false;

  bool operator==(const Reading&) const = default;
};

Reading ReadAll(const Input& input);
// The same through a ReadAhead, which must give the same.
Reading ReadAllAhead(const Input& input, uint64_t direct_ops);

// The input is called "t".
Reading ReadBytes(const std::string& bytes);

}  // namespace racecheck::trace
