// Puts off the check of a block's accesses to shared memory until its next barrier.
//
// Most kernels fill a tile, wait, read it many times, and wait again. Nothing is written while they
// read, so all those reads can be dropped unseen. Otherwise only the accesses are checked that come
// near a write of another warp's.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "ptx/execute/program.h"

namespace racecheck::execute {

class SharedLog {
 public:
  struct Entry {
    std::array<uint32_t, kLanes> offsets;  // A lane that takes no part has that of one that does.
    const Op* op;
    uint32_t size;
    Mask lanes;
    uint32_t written;  // Where the lanes' values are in the log, one after another.
    uint16_t kind;
    uint8_t warp;
    bool writes;
    bool is_contiguous;
  };
  using Visit = std::function<void(const Entry& entry, const std::byte* written)>;

  bool is_full() const { return count_ == kMostEntries || written_bytes_ > kMostWrittenBytes; }

  // The caller fills it in.
  Entry& Append() {
    if (count_ == entries_.size()) Grow();
    return entries_[count_++];
  }
  // Keeps the values that the last entry has written to `memory`.
  void KeepValues(const std::byte* memory);

  // Both empty the log, and visit its entries in order.
  void DrainAll(const Visit& visit);
  void DrainContested(const Visit& visit);

 private:
  static constexpr size_t kMostEntries = 1 << 15;
  static constexpr size_t kMostWrittenBytes = 1 << 22;

  void Grow();

  std::vector<Entry> entries_;
  size_t count_ = 0;
  std::vector<std::byte> written_;
  size_t written_bytes_ = 0;
  std::vector<std::pair<uint32_t, uint32_t>> lines_;  // By entry: its first and its last.
  std::vector<Mask> writers_;                         // By line: the warps.
  std::vector<uint8_t> is_contested_;                 // By line.
};

}  // namespace racecheck::execute
