// How an x86-64 instruction uses memory. A fault gives only the first byte.
//
// It knows the moves and the arithmetic that compilers and libc use on data. For the rest it gives
// an upper bound, so an instruction that it lacks makes a race possible, and never hides one.
#pragma once

#include <cstdint>

#include "capture/log/host_records.h"

namespace racecheck::probe {

struct Instruction {
  enum Form : std::uint8_t {
    kExact,      // It touches `bytes` bytes.
    kBounded,    // It touches at most `bytes`.
    kMasked,     // It touches those elements of `bytes` that `mask_register` selects.
    kCopy,       // MOVS: elements from RSI to RDI.
    kFill,       // STOS: elements from RAX to RDI.
    kScattered,  // It has several addresses.
  };
  bool operator==(const Instruction&) const = default;

  Form form = kBounded;
  std::uint16_t bytes = 0;
  log::HostAccess::Atomic atomic = log::HostAccess::kPlain;
  std::uint8_t element_bytes = 0;  // Of kMasked, kCopy and kFill.
  std::uint8_t mask_register = 0;
  bool repeats = false;     // A kCopy or kFill has RCX elements.
  std::uint8_t length = 0;  // Of a kCopy or kFill itself.
};

// `code` is an instruction that has an operand in memory.
Instruction Decode(const std::uint8_t* code);

}  // namespace racecheck::probe
