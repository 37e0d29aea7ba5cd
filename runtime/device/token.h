#pragma once

#include <cstdint>

namespace racecheck::runtime {

// What a trace calls one token of one request.
struct Token {
  uint64_t request = 0;
  uint64_t position = 0;
};

}  // namespace racecheck::runtime
