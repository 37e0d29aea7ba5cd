// What PTX's instructions compute, after the PTX ISA manual. A value is the bits of a register.
#pragma once

#include <array>
#include <cstdint>

#include "tests/footprint/reference/program.h"

namespace racecheck::reference {

using Values = std::array<uint64_t, 4>;

inline uint64_t Truncate(uint64_t value, uint32_t bits) {
  return bits >= 64 ? value : value & ((uint64_t{1} << bits) - 1);
}

// With its sign if the type has one.
inline uint64_t Extend(uint64_t value, Type type) {
  if (type.kind != 's' || type.bits >= 64) return Truncate(value, type.bits);
  return static_cast<int64_t>(value << (64 - type.bits)) >> (64 - type.bits);
}

uint64_t FloatBits(double value, Type type);

// For the ops before Op::kMov. The bits above the result's type are arbitrary.
uint64_t Compute(const Step& step, const Values& in);

bool Compare(const Step& step, uint64_t a, uint64_t b);
uint64_t WithCarry(const Step& step, const Values& in, bool& carry);
uint64_t AtomicResult(const Step& step, uint64_t old, uint64_t b, uint64_t c);

}  // namespace racecheck::reference
