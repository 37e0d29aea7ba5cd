// Writes a file of a valid job the way a producer might, which libprotobuf's own order never does.
#pragma once

#include <cstdint>
#include <string>

#include "trace/trace.pb.h"

namespace racecheck::oracle {

enum class Layout : uint8_t {
  kDeclarationsFirst,
  // Each declaration stands just before its first use. Plans, gaps and what is never used come
  // last.
  kDeclarationsLate,
};

std::string ToBinary(const v1::Trace& file, Layout layout);
std::string ToText(const v1::Trace& file, Layout layout);  // A line for each op or declaration.

}  // namespace racecheck::oracle
