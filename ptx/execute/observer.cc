#include "ptx/execute/observer.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include "ptx/execute/fold.h"

namespace racecheck::execute {
namespace {

// Calls visit(run) for each run of set bits. One that crosses into the next chunk comes in parts.
template <typename Visit>
void ForEachRun(uint64_t chunk, const Bitmap& bitmap, const Visit& visit) {
  uint64_t begin = 0;
  uint64_t inside = 0;  // All ones while in a run.
  for (uint64_t i = 0; i < bitmap.words.size(); ++i) {
    for (uint64_t changes = bitmap.words[i] ^ inside; changes != 0; inside = ~inside) {
      const int bit = std::countr_zero(changes);
      const uint64_t address = chunk + i * 64 + bit;
      if (inside != 0) visit(Range{begin, address});
      begin = address;
      changes = ~changes & ~uint64_t{0} << bit;
    }
  }
  if (inside != 0) visit(Range{begin, chunk + kChunkBytes});
}

}  // namespace

Bitmap& Observer::BitmapAt(Chunks& chunks, uint64_t address) {
  std::unique_ptr<Bitmap>& bitmap = chunks[address - address % kChunkBytes];
  if (!bitmap) bitmap = std::make_unique<Bitmap>();
  return *bitmap;
}

Observer::Verdict Observer::Admit(uint32_t kind, uint64_t address) {
  const AccessKind& access = program_.access_kinds[kind];
  const bool is_workspace = workspace_.Contains(Range::Sized(address, 1)) && workspace_.size() != 0;
  const Extent extent = is_workspace ? Extent{workspace_, workspace_} : device_.ExtentAt(address);
  if (extent.allocation.size() == 0) return Verdict::kStray;
  const bool only_writes = access.mode == AccessKind::Mode::kWrite;
  if (!only_writes && !extent.is_known) return Verdict::kUnknown;
  // A kernel may poll for as long as the host runs, whose own accesses must still be seen.
  const bool polls =
      access.mode == AccessKind::Mode::kRead && access.strength != AccessKind::Strength::kWeak;
  if (extent.is_on_host && !polls) device_.Open(extent.allocation);
  const Range chunk = Range::Sized(address - address % kChunkBytes, kChunkBytes);
  const Range bytes = chunk.Within(only_writes ? extent.allocation : extent.bytes);
  Bitmap& bitmap = BitmapAt(is_workspace ? unrecorded_ : seen_[kind].chunks, address);
  WindowFor(kind, address) = {bytes.begin, bytes.end, &bitmap, kind, extent.is_on_host && polls};
  return Verdict::kFit;
}

void Observer::CountAddend(uint32_t kind, uint64_t address) {
  Seen& seen = seen_[kind];
  uint32_t addends = 1;
  for (; addends <= seen.summed.size() && seen.addends <= seen.summed.size(); ++addends) {
    uint64_t& word = BitmapAt(seen.summed[addends - 1], address).WordOf(address);
    const uint64_t bit = Bitmap::BitsOf(address, 1);
    if ((std::exchange(word, word | bit) & bit) == 0) break;
  }
  seen.addends = std::max(seen.addends, addends);
}

void Observer::Merge(Observer& other) {
  for (size_t kind = 0; kind < seen_.size(); ++kind) {
    Chunks& ours = seen_[kind].chunks;
    ours.merge(other.seen_[kind].chunks);
    for (const auto& [chunk, theirs] : other.seen_[kind].chunks) {
      auto& words = ours[chunk]->words;
      std::ranges::transform(words, theirs->words, words.begin(), std::bit_or());
    }
  }
  // Each has taken its blocks in rising order, so the lower block's is the launch's first.
  const auto order = [](const Stray& stray) {
    return std::tuple(stray.by.block[2], stray.by.block[1], stray.by.block[0]);
  };
  strays_.merge(other.strays_);
  for (const auto& [op, theirs] : other.strays_) {
    if (order(theirs) < order(strays_[op])) strays_[op] = theirs;
  }
}

std::vector<Touched> Observer::FoldAll() {
  std::vector<Touched> all;
  for (size_t kind = 0; kind < seen_.size(); ++kind) {
    Touched touched = {.kind = program_.access_kinds[kind], .addends = seen_[kind].addends};
    for (uint64_t gap = 0; true; gap = std::max<uint64_t>(gap * 16, 64)) {
      Folder folder(device_, gap);
      for (const auto& [chunk, bitmap] : seen_[kind].chunks) {
        ForEachRun(chunk, *bitmap, [&](Range run) { folder.Add(run); });
      }
      touched.regions = std::move(folder).Finish();
      touched.is_exact = gap == 0;
      if (touched.regions.size() <= kMostRegions || gap > kChunkBytes * kChunkBytes) break;
    }
    if (!touched.regions.empty()) all.push_back(std::move(touched));
  }
  return all;
}

std::vector<Stray> Observer::AllStrays() const {
  std::vector<Stray> all;
  all.reserve(strays_.size());
  for (const auto& [op, stray] : strays_) all.push_back(stray);
  return all;
}

}  // namespace racecheck::execute
