// Turns a litmus program into a kernel that records what each of its reads saw.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "tests/execute/races/litmus.h"

namespace racecheck::litmus {

inline constexpr size_t kSlotsPerOp = 16;
inline constexpr uint32_t kEmptySlot = 0xfffffffe;

// The kernel takes the global words, and kSlotsPerOp empty slots for each op. A source line is the
// index of its op plus one. Lane l's copy of word w is at index w * lanes + l.
std::string Emit(const Litmus& litmus);

Readings ReadingsFrom(const Litmus& litmus, std::span<const uint32_t> slots);

// An op on each line, for people.
std::string Describe(const Litmus& litmus, const Readings& readings);

}  // namespace racecheck::litmus
