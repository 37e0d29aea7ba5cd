#include "runtime/device/host_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace racecheck::runtime {
namespace {

constexpr int64_t kCacheLine = 64;
// Smaller ones come from the heap, where a sanitizer can guard each.
constexpr int64_t kSmallestPacked = 32 << 10;
constexpr int64_t kSlabBytes = 64 << 20;

}  // namespace

std::byte* HostMemory::Allocate(int64_t size_bytes) {
  if (size_bytes < kSmallestPacked) {
    return static_cast<std::byte*>(operator new(size_bytes, std::align_val_t{kCacheLine},
                                                std::nothrow));
  }
  const int64_t size = (size_bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
  if (open_ == nullptr || slabs_[open_].used_bytes + size > slabs_[open_].size_bytes) {
    const int64_t length = std::max(size, kSlabBytes);
    void* mapped =
        mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return nullptr;
    madvise(mapped, length, MADV_HUGEPAGE);  // Only advice.
    open_ = static_cast<std::byte*>(mapped);
    slabs_[open_] = {.size_bytes = length};
  }
  Slab& slab = slabs_[open_];
  ++slab.allocations;
  slab.used_bytes += size;
  return open_ + slab.used_bytes - size;
}

void HostMemory::Free(std::byte* memory) {
  auto slab = slabs_.upper_bound(memory);
  if (slab == slabs_.begin() ||
      memory >= std::prev(slab)->first + std::prev(slab)->second.size_bytes) {
    return operator delete(memory, std::align_val_t{kCacheLine});
  }
  --slab;
  if (--slab->second.allocations > 0) return;
  if (slab->first == open_) open_ = nullptr;
  munmap(slab->first, slab->second.size_bytes);
  slabs_.erase(slab);
}

}  // namespace racecheck::runtime
