// A raw log that `racecheck run` reads while it is written: a pipe in a shared file.
//
// Its bytes are those of any log, at the same offsets, but they go round and round in a fixed room.
// So it takes no more disk in a week than in a second, and its pages stay in memory. A writer that
// finds no room waits for the reader. A record that is longer than the room passes in pieces.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "capture/log/format.h"

namespace racecheck::log {

inline constexpr char kRingExtension[] = ".rcring";

struct RingHeader {
  FileHeader file;                  // Its `length` may lie inside a long record.
  std::atomic<std::uint64_t> read;  // The offset up to which bytes may be overwritten.
};

inline constexpr std::uint64_t kRingStart = 4096;
inline constexpr std::uint64_t kRingBytes = 4 << 20;

// Where the byte at this offset of the log lies in the file.
constexpr std::uint64_t PlaceInRing(std::uint64_t offset) {
  return kRingStart + offset % kRingBytes;
}

// How many of the `size` bytes from there lie side by side.
constexpr std::uint64_t StretchInRing(std::uint64_t offset, std::uint64_t size) {
  return std::min(size, kRingBytes - offset % kRingBytes);
}

}  // namespace racecheck::log
