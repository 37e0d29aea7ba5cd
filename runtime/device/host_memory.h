// Memory for CPU devices. Decoding reads every weight once, and on small pages it spends a quarter
// of its time on address translation. Most tensors are smaller than a huge page, so the larger
// allocations are packed into slabs of huge pages. A slab goes back when all that it holds has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace racecheck::runtime {

class HostMemory {
 public:
  HostMemory() = default;
  HostMemory(const HostMemory&) = delete;
  HostMemory& operator=(const HostMemory&) = delete;

  // Starts on a cache line. Null if there is no room.
  std::byte* Allocate(int64_t size_bytes);
  void Free(std::byte* memory);

 private:
  struct Slab {
    int64_t size_bytes = 0;
    int64_t used_bytes = 0;
    int64_t allocations = 0;
  };

  std::map<std::byte*, Slab> slabs_;
  std::byte* open_ = nullptr;  // The slab that is being filled.
};

}  // namespace racecheck::runtime
