// For tests: what the trace reader makes of a recording.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>

namespace racecheck::capture {

struct ReadBack {
  uint64_t ops = 0;
  int gaps = 0;
  bool cut = false;
  std::string error;

  friend bool operator==(const ReadBack&, const ReadBack&) = default;
};

std::ostream& operator<<(std::ostream& out, const ReadBack& read);

ReadBack ReadBytes(std::string bytes);
ReadBack ReadFile(const std::string& path);

}  // namespace racecheck::capture
