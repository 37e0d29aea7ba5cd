#include "capture/host/pageable.h"

#include <array>
#include <atomic>
#include <cstddef>
#include <utility>

#include "capture/host/mapped.h"
#include "capture/host/order/host_order.h"
#include "capture/host/probe.h"
#include "capture/host/process.h"

namespace racecheck::probe {
namespace {

// malloc's blocks start at multiples of a granule, so no granule holds two. A chunk is as many
// granules as a word has bits.
constexpr std::uintptr_t kGranuleBytes = 16;
constexpr std::uintptr_t kChunkBytes = 64 * kGranuleBytes;
constexpr std::size_t kMostChunks = 1 << 20;

constinit std::atomic<bool> has_starts{false};
// By chunk: the granules in which a copy has started. The filter has a bit for each such chunk, and
// is read without the lock.
constinit MappedTable starts;
constinit std::array<std::atomic<std::uint64_t>, 1 << 14> filter{};

std::atomic<std::uint64_t>& FilterWord(std::uintptr_t chunk) {
  return filter[chunk / 64 % filter.size()];
}

void AddStart(std::uintptr_t address) {
  if (starts.size() == kMostChunks) starts.Clear();
  const std::uintptr_t chunk = address / kChunkBytes;
  starts.At(Mix(1, chunk)) |= std::uint64_t{1} << (address % kChunkBytes / kGranuleBytes);
  FilterWord(chunk) |= std::uint64_t{1} << chunk % 64;
  has_starts = true;
}

// True if there were any.
bool RemoveStarts(AddressRange bytes, std::uintptr_t chunk) {
  const AddressRange part = bytes.Within(AddressRange::Sized(chunk * kChunkBytes, kChunkBytes));
  const std::uintptr_t first = part.begin % kChunkBytes / kGranuleBytes;
  const std::uintptr_t last = (part.end - 1) % kChunkBytes / kGranuleBytes;
  const std::uint64_t granules = ~std::uint64_t{0} >> (63 - last + first) << first;
  const Locked locked;
  if ((starts.Get(Mix(1, chunk)) & granules) == 0) return false;
  starts.At(Mix(1, chunk)) &= ~granules;
  return true;
}

bool MayLogFree() { return has_starts.load(std::memory_order_relaxed) && self.hidden == 0; }

auto* RealFree() { return RACECHECK_NEXT(free, void(void*)); }
auto* RealSizeOf() { return RACECHECK_NEXT(malloc_usable_size, size_t(void*)); }

void LogFreeOfBlock(void* block) {
  if (block != nullptr && MayLogFree())
    LogFree(AddressRange::Sized(Word(block), RealSizeOf()(block)));
}

}  // namespace

void FollowPageable(const log::Copy& copy) {
  // Such a copy is over when its call returns, and any thread that starts later follows it.
  const bool blocks =
      copy.target.how == log::Target::kStream && (copy.flags & log::Copy::kBlocking) != 0;
  if (blocks && !HasThreads()) return;
  AddStart(copy.from.address);
  AddStart(copy.to.address);
}

void LogFree(AddressRange bytes) {
  if (!MayLogFree() || bytes.empty()) return;
  bool was_copied = false;
  for (std::uintptr_t chunk = bytes.begin / kChunkBytes; chunk * kChunkBytes < bytes.end; ++chunk) {
    const std::uint64_t later_chunks =
        FilterWord(chunk).load(std::memory_order_relaxed) >> chunk % 64;
    if (later_chunks == 0) chunk |= 63;
    if ((later_chunks & 1) != 0) was_copied |= RemoveStarts(bytes, chunk);
  }
  if (was_copied)
    Call("free").Log(log::HostMemory{bytes.begin, bytes.size(), log::HostMemory::kFreed});
}

RACECHECK_HOOK(void, free, void* block) {
  // Looking the real functions up can free the message of an earlier dlerror, which is then lost.
  static constinit thread_local bool is_inside = false;
  static constinit std::atomic<bool> is_known{false};
  if (block == nullptr) return;
  if (!is_known.load(std::memory_order_relaxed)) {
    if (std::exchange(is_inside, true)) return;
    RealFree();
    RealSizeOf();
    is_known = true;
    is_inside = false;
  }
  LogFreeOfBlock(block);
  RealFree()(block);
}

RACECHECK_HOOK(void*, realloc, void* block, size_t size) {
  LogFreeOfBlock(block);
  return next(block, size);
}

RACECHECK_HOOK(int, munmap, void* address, size_t size) {
  LogFree(AddressRange::Sized(Word(address), size));
  return next(address, size);
}

}  // namespace racecheck::probe
