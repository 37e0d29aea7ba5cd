#include "virtual/device/memory_map.h"

#include <vector>

namespace racecheck::virtual_gpu {
namespace {

// Calls visit(row, slice) for each row of a copy or a fill.
template <typename Transfer, typename Visit>
void ForEachRow(const Transfer& transfer, const Visit& visit) {
  for (std::uint64_t slice = 0; slice < transfer.depth; ++slice) {
    for (std::uint64_t row = 0; row < transfer.height; ++row) visit(row, slice);
  }
}

std::uint64_t StartOf(const log::Pitched& side, std::uint64_t row, std::uint64_t slice) {
  return side.address + row * side.row_bytes + slice * side.slice_bytes;
}

}  // namespace

MemoryMap& TheMemoryMap() {
  static auto& map = *new MemoryMap;
  return map;
}

void MemoryMap::Add(const Block& block) {
  const std::lock_guard held(mutex_);
  live_.Assign(block.bytes, block);
  NoteRemapping();
}

void MemoryMap::Remove(Range bytes) {
  const std::lock_guard held(mutex_);
  live_.Erase(bytes);
  unknown_.Erase(bytes);
}

execute::Extent MemoryMap::ExtentAt(std::uint64_t address) const {
  const std::lock_guard held(mutex_);
  const Block* block = live_.At(address);
  if (block == nullptr) return {.bytes = live_.Around(address)};
  return {.bytes = block->bytes.Within(unknown_.Around(address)),
          .allocation = block->bytes,
          .is_known = unknown_.At(address) == nullptr,
          .is_on_host = block->is_on_host,
          .is_mapping = block->is_mapping};
}

bool MemoryMap::IsLive(Range bytes) const {
  const std::lock_guard held(mutex_);
  std::uint64_t found = 0;
  live_.ForEach(bytes, [&](Range part, const Block&) { found += part.size(); });
  return found == bytes.size();
}

Range MemoryMap::LiveHull() const {
  const std::lock_guard held(mutex_);
  return live_.empty() ? Range{} : Range{live_.Around(0).end, live_.Around(UINT64_MAX).begin};
}

bool MemoryMap::IsKnown(Range bytes) const {
  if (!has_unknown_bytes_ || bytes.size() == 0) return true;
  const std::lock_guard held(mutex_);
  return unknown_.At(bytes.begin) == nullptr && unknown_.Around(bytes.begin).Contains(bytes);
}

void MemoryMap::MarkKnown(Range bytes) {
  if (!has_unknown_bytes_) return;
  const std::lock_guard held(mutex_);
  unknown_.Erase(bytes);
}

void MemoryMap::MarkLiveUnknown(Range bytes) {
  live_.ForEach(bytes, [&](Range part, const Block&) { unknown_.Assign(part, true); });
  has_unknown_bytes_ = true;
}

void MemoryMap::MarkUnknown(Range bytes) {
  const std::lock_guard held(mutex_);
  MarkLiveUnknown(bytes);
}

void MemoryMap::MarkUnknownAround(std::uint64_t pointer) {
  const std::lock_guard held(mutex_);
  const Block* block = live_.At(pointer);
  if (block == nullptr) block = live_.At(pointer - 1);  // It may point at the end of one.
  if (block == nullptr) return;
  if (!block->is_mapping) return MarkLiveUnknown(block->bytes);
  live_.ForEach(geometry::kEverywhere, [&](Range bytes, const Block& other) {
    if (other.is_mapping) MarkLiveUnknown(bytes);
  });
}

void MemoryMap::Follow(const log::Copy& copy) {
  if (!has_unknown_bytes_) return;
  const std::lock_guard held(mutex_);
  std::vector<Range> moved;
  ForEachRow(copy, [&](std::uint64_t row, std::uint64_t slice) {
    const std::uint64_t from = StartOf(copy.from, row, slice);
    const std::uint64_t to = StartOf(copy.to, row, slice);
    moved.clear();
    unknown_.ForEach(Range::Sized(from, copy.width_bytes), [&](Range part, bool) {
      moved.push_back(Range::Sized(part.begin - from + to, part.size()));
    });
    unknown_.Erase(Range::Sized(to, copy.width_bytes));
    for (const Range part : moved) MarkLiveUnknown(part);
  });
}

void MemoryMap::Follow(const log::Fill& fill) {
  if (!has_unknown_bytes_) return;
  ForEachRow(fill, [&](std::uint64_t row, std::uint64_t slice) {
    MarkKnown(Range::Sized(StartOf(fill.to, row, slice), fill.width_bytes));
  });
}

}  // namespace racecheck::virtual_gpu
