// What the virtual devices of a job's processes tell each other, through a file that they all map.
// It is made when first needed. A process that cannot make it keeps a board of its own.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace racecheck::virtual_gpu {

// All zeros at first.
struct Board {
  // The last values of one word that may be a flag. See flag_log.h.
  struct Flag {
    struct Write {
      std::uint64_t value;
      std::uint64_t serial;
      std::uint32_t stream;  // A hash. 0 if it is not known.
      std::uint16_t device;
      bool is_update : 1;
      bool is_part : 1;
      std::uint8_t writer;  // An execute::FlagWrite::Writer.
    };

    std::uint64_t place;
    std::uint64_t last_use;
    std::uint32_t count;
    std::array<Write, 16> writes;
  };
  // A process that shares device memory with another.
  struct Sharer {
    std::atomic<std::int32_t> pid;
    std::atomic<bool> is_blocked;        // It has ended, or waits for work that only waits.
    std::atomic<bool> has_skipped_work;  // Which might have written a flag.
  };

  std::array<Sharer, 256> sharers;
  std::atomic<std::uint32_t> sharer_count;  // It may pass their number.
  std::atomic<std::int32_t> holder;         // The pid of the process that may use the rest, or 0.
  std::uint64_t uses;
  std::array<std::array<Flag, 8>, 2048> flags;  // By a hash of their place.
};

Board& TheBoard();

// This process's entry, which the first call makes.
Board::Sharer& OwnSharer();
// Whether there are several, and each has ended or is blocked. Then none can write again.
bool AreAllSharersBlocked();

}  // namespace racecheck::virtual_gpu
