#include "virtual/device/pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <iterator>

namespace racecheck::virtual_gpu {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{16} << 30;
constexpr std::size_t kKeptBytes = std::size_t{4} << 40;
// Below this, sparing pages is not worth the time.
constexpr std::size_t kLargeBytes = std::size_t{1} << 20;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

void* MapPages(std::uint64_t address, std::size_t size, int protection, int flags,
               int descriptor = -1) {
  if (descriptor < 0) flags |= MAP_ANONYMOUS;
  void* pages = mmap(At(address), size, protection, flags | MAP_NORESERVE, descriptor, 0);
  if (pages == MAP_FAILED) return nullptr;
  madvise(pages, size, MADV_DONTDUMP);  // A core file would spell out every untouched page.
  return pages;
}

bool AllZero(const char* bytes, std::size_t size) {
  return bytes[0] == 0 && std::memcmp(bytes, bytes + 1, size - 1) == 0;
}

void CopyRun(char* to, const char* from, std::size_t size) {
  const bool overlap = to < from + size && from < to + size;
  if (size < kLargeBytes || overlap) {
    std::memmove(to, from, size);
    return;
  }
  // Reading an untouched page costs no memory; writing zeros to it would.
  for (std::size_t done = 0; done < size; done += kPageBytes) {
    const std::size_t part = std::min(kPageBytes, size - done);
    if (!AllZero(from + done, part) || !AllZero(to + done, part)) {
      std::memcpy(to + done, from + done, part);
    }
  }
}

void ZeroRun(std::uint64_t address, std::size_t size) {
  const std::uint64_t first = RoundUp(address, kPageBytes);
  const std::uint64_t last = (address + size) / kPageBytes * kPageBytes;
  // The first suits shared pages and the second private ones; a run is all of one kind.
  if (madvise(At(first), last - first, MADV_REMOVE) != 0 &&
      madvise(At(first), last - first, MADV_DONTNEED) != 0) {
    std::memset(At(first), 0, last - first);
  }
  std::memset(At(address), 0, first - address);
  std::memset(At(last), 0, address + size - last);
}

}  // namespace

void* Arena::Allocate(std::size_t size) {
  if (size > kKeptBytes) return nullptr;
  const std::size_t needed = RoundUp(size, kPageBytes) + kPageBytes;
  auto chunk = chunks_.find(current_);
  if (chunk == chunks_.end() || chunk->second.size - chunk->second.used < needed) {
    if (mapped_bytes_ > kKeptBytes) UnmapUnusedChunks();
    std::size_t bytes = std::max(needed, kChunkBytes);
    void* pages = MapPages(0, bytes, kReadWrite, MAP_PRIVATE);
    if (pages == nullptr)
      pages = MapPages(0, bytes = needed, kReadWrite, MAP_PRIVATE);  // ulimit -v.
    if (pages == nullptr) return nullptr;
    madvise(pages, bytes, MADV_NOHUGEPAGE);
    mapped_bytes_ += bytes;
    current_ = reinterpret_cast<std::uintptr_t>(pages);
    chunk = chunks_.emplace(current_, Chunk{.size = bytes}).first;
  }
  char* block = At(chunk->first + chunk->second.used);
  chunk->second.used += needed;
  ++chunk->second.live_blocks;
  return block;
}

void Arena::Free(std::uint64_t address) {
  --std::prev(chunks_.upper_bound(address))->second.live_blocks;
}

bool Arena::Contains(std::uint64_t address) const {
  const auto next = chunks_.upper_bound(address);
  return next != chunks_.begin() && address - std::prev(next)->first < std::prev(next)->second.size;
}

void Arena::UnmapUnusedChunks() {
  std::erase_if(chunks_, [this](const auto& chunk) {
    if (chunk.second.live_blocks != 0 || chunk.first == current_) return false;
    munmap(At(chunk.first), chunk.second.size);
    mapped_bytes_ -= chunk.second.size;
    return true;
  });
}

void DiscardPages(std::uint64_t address, std::size_t size) {
  if (MapPages(address, size, kReadWrite, MAP_PRIVATE | MAP_FIXED) != nullptr) {
    madvise(At(address), size, MADV_NOHUGEPAGE);  // Like its neighbours, so that they merge.
  }
}

void* ReservePages(std::size_t size, std::size_t alignment, std::uint64_t hint) {
  if (hint != 0 && hint % alignment == 0) {
    if (void* pages = MapPages(hint, size, PROT_NONE, MAP_PRIVATE | MAP_FIXED_NOREPLACE))
      return pages;
  }
  if (size + alignment < size) return nullptr;
  char* padded = static_cast<char*>(MapPages(0, size + alignment, PROT_NONE, MAP_PRIVATE));
  if (padded == nullptr) return nullptr;
  char* pages = At(RoundUp(reinterpret_cast<std::uintptr_t>(padded), alignment));
  if (pages != padded) munmap(padded, pages - padded);
  munmap(pages + size, padded + alignment - pages);
  return pages;
}

void UnmapPages(std::uint64_t address, std::size_t size) {
  MapPages(address, size, PROT_NONE, MAP_PRIVATE | MAP_FIXED);
}

int CreateSharedFile(std::size_t size) {
  const int descriptor = memfd_create("racecheck-device-memory", MFD_CLOEXEC);
  if (descriptor < 0 || ftruncate(descriptor, static_cast<off_t>(size)) == 0) return descriptor;
  close(descriptor);
  return -1;
}

int OpenSharedFile(int process, int descriptor) {
  char path[64];
  std::snprintf(path, sizeof(path), "/proc/%d/fd/%d", process, descriptor);
  return open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
}

void* MapShared(int descriptor, std::size_t size, std::uint64_t address) {
  return MapPages(address, size, kReadWrite, MAP_SHARED | (address != 0 ? MAP_FIXED : 0),
                  descriptor);
}

void* AliasPages(void* shared, std::size_t size, std::uint64_t address) {
  // An old size of 0 duplicates a shared mapping, and needs no descriptor.
  void* alias = mremap(shared, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, At(address));
  return alias == MAP_FAILED ? nullptr : alias;
}

int SharePages(std::uint64_t address, std::size_t size, bool all_zero) {
  const int descriptor = CreateSharedFile(size);
  if (descriptor < 0) return -1;
  bool copied = true;
  for (std::size_t done = 0; copied && !all_zero && done < size; done += kPageBytes) {
    copied = AllZero(At(address + done), kPageBytes) ||
             pwrite(descriptor, At(address + done), kPageBytes, static_cast<off_t>(done)) ==
                 static_cast<ssize_t>(kPageBytes);
  }
  if (copied && MapShared(descriptor, size, address) != nullptr) return descriptor;
  close(descriptor);
  return -1;
}

void Execute(const log::Copy& copy) {
  for (std::uint64_t z = 0; z < copy.depth; ++z) {
    for (std::uint64_t y = 0; y < copy.height; ++y) {
      CopyRun(At(copy.to.address + z * copy.to.slice_bytes + y * copy.to.row_bytes),
              At(copy.from.address + z * copy.from.slice_bytes + y * copy.from.row_bytes),
              copy.width_bytes);
    }
  }
}

void Execute(const log::Fill& fill, bool discardable) {
  for (std::uint64_t z = 0; z < fill.depth; ++z) {
    for (std::uint64_t y = 0; y < fill.height; ++y) {
      const std::uint64_t row = fill.to.address + z * fill.to.slice_bytes + y * fill.to.row_bytes;
      if (fill.value == 0 && discardable && fill.width_bytes >= kLargeBytes) {
        ZeroRun(row, fill.width_bytes);
      } else if (fill.element_bytes == 1) {
        std::memset(At(row), static_cast<int>(fill.value), fill.width_bytes);
      } else {
        for (std::uint64_t x = 0; x < fill.width_bytes; x += fill.element_bytes) {
          std::memcpy(At(row + x), &fill.value, fill.element_bytes);
        }
      }
    }
  }
}

}  // namespace racecheck::virtual_gpu
