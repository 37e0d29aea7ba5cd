// What the copies that one thread starts for many bytes have in common, with a tensor or without.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "ptx/execute/instructions/atomics.h"
#include "ptx/execute/instructions/places.h"

namespace racecheck::execute {

// No block has more shared memory, and one side of each copy is there.
inline constexpr uint32_t kMostBulkBytes = 1 << 18;

// Ends the launch unless `value` is a multiple of `alignment`.
void RequireAligned(const Access& access, uint64_t value, uint32_t alignment);

// Writes the bytes, or with an update, combines each of their elements with what is there.
void Put(const Access& access, const Update* update, uint64_t address,
         std::span<const std::byte> bytes);

// How a copy into shared memory reaches its blocks, and tells them.
struct Delivery {
  // The mbarrier is that operand, and a mask of blocks may be the next.
  Delivery(Decoder& d, size_t mbarrier_index);

  void Make(const Access& access, const Update* update, uint32_t address,
            std::span<const std::byte> bytes) const;

  Pointer mbarrier;
  std::optional<Slot> blocks;
};

// Each gets an instruction whose `async` and `bulk` are taken.
void DecodeBulkCopy(Decoder& d);
void DecodeTensorCopy(Decoder& d);

}  // namespace racecheck::execute
