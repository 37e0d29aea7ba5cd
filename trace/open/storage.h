// The raw bytes of an input. Every read of one offset gives the same bytes, even if the file is
// still growing or is a pipe, so a trace can be read again from its start.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace racecheck::trace {

class Storage {
 public:
  virtual ~Storage() = default;

  // Fills some of `into`; 0 means the end. `offset` is at most the end of an earlier read.
  // Thread-safe.
  virtual absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> into) = 0;

  // If so, the end is only that of the bytes so far.
  virtual bool is_growing() const { return false; }
};

std::unique_ptr<Storage> MemoryStorage(std::string bytes);

// Takes over `descriptor`. A regular file ends at the size it has now. Anything else is copied to
// an unlinked temporary file as it is read; if that fails, only a second reading is refused.
absl::StatusOr<std::unique_ptr<Storage>> DescriptorStorage(int descriptor);

}  // namespace racecheck::trace
