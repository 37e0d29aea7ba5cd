#include "ptx/execute/observer.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>
#include <utility>

#include "ptx/execute/cluster.h"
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

std::vector<uint64_t> WrittenPointersOf(const Program& program, const std::string& parameters) {
  std::vector<uint64_t> pointers = program.written_variables;
  const auto add = [&](uint64_t offset) {
    if (offset + sizeof(uint64_t) > parameters.size() || offset > parameters.size()) return;
    std::memcpy(&pointers.emplace_back(), &parameters[offset], sizeof(uint64_t));
  };
  for (const auto [index, offset] : program.written.arguments) {
    if (index < program.parameters.size()) add(program.parameters[index].offset + offset);
  }
  for (uint64_t offset = 0; program.written.any_argument && offset < parameters.size();
       offset += 8) {
    add(offset);
  }
  return pointers;
}

}  // namespace

Observer::Observer(const Program& program, const Grid& grid)
    : watch(program, grid), program_(program), device_(*grid.device), workspace_(grid.workspace) {
  for (const uint64_t pointer : WrittenPointersOf(program, grid.parameters)) {
    // It may point at the end of its allocation.
    const Extent extent = device_.ExtentAt(pointer);
    writable_.push_back(extent.allocation.size() != 0 ? extent : device_.ExtentAt(pointer - 1));
  }
}

bool Observer::MayWrite(const Extent& extent) const {
  const auto reaches = [&](const Extent& other) {
    return other.allocation.begin == extent.allocation.begin ||
           (other.is_mapping && extent.is_mapping);
  };
  return program_.written.anything || std::ranges::any_of(writable_, reaches);
}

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
  if (watch.phases && chunks_.insert(chunk.begin).second) watch.flags.Allow(kChunkBytes);
  const bool writes = access.mode != AccessKind::Mode::kRead;
  const bool is_watched = writes || access.is_strong() || MayWrite(extent) ||
                          (watch.phases && watch.phases->is_cut() && !is_workspace);
  if (writes) written_.insert(extent.allocation.begin);
  if (writes && !is_workspace) device_.WillWrite(chunk.Within(extent.allocation));
  if (!is_watched && !is_workspace) unwatched_.insert(extent.allocation.begin);
  WindowFor(kind, address) = {bytes.begin, bytes.end, &bitmap, kind, extent.is_on_host && polls,
                              is_watched};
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

bool Observer::HasMissedReads() const {
  return std::ranges::any_of(written_, [&](uint64_t start) { return unwatched_.contains(start); });
}

void Observer::FindContested(const Observer& other, std::set<uint64_t>& chunks) const {
  const auto find = [&](const Chunks& written, const Chunks& touched) {
    for (const auto& [chunk, bitmap] : written) {
      const auto found = touched.find(chunk);
      if (found == touched.end()) continue;
      uint64_t both = 0;
      for (size_t i = 0; i < bitmap->words.size(); ++i)
        both |= bitmap->words[i] & found->second->words[i];
      if (both != 0) chunks.insert(chunk);
    }
  };
  for (size_t writing = 0; writing < seen_.size(); ++writing) {
    if (program_.access_kinds[writing].mode == AccessKind::Mode::kRead) continue;
    for (size_t kind = 0; kind < seen_.size(); ++kind) {
      find(seen_[writing].chunks, other.seen_[kind].chunks);
      find(other.seen_[writing].chunks, seen_[kind].chunks);
    }
  }
}

void Observer::Merge(std::span<Observer* const> others) {
  std::vector<Shadow*> shadows = {&watch.global};
  for (Observer* other : others) {
    std::set<uint64_t> contested;
    FindContested(*other, contested);
    for (const uint64_t chunk : contested) {
      for (Shadow* shadow : shadows) {
        other->watch.global.Compare(*shadow, Range::Sized(chunk, kChunkBytes));
      }
    }
    shadows.push_back(&other->watch.global);
    Merge(*other);
  }
}

void Observer::Merge(Observer& other) {
  watch.Merge(other.watch);
  written_.merge(other.written_);
  unwatched_.merge(other.unwatched_);
  for (size_t kind = 0; kind < seen_.size(); ++kind) {
    Chunks& ours = seen_[kind].chunks;
    ours.merge(other.seen_[kind].chunks);
    for (const auto& [chunk, theirs] : other.seen_[kind].chunks) {
      auto& words = ours[chunk]->words;
      std::ranges::transform(words, theirs->words, words.begin(), std::bit_or());
    }
  }
  for (const auto& [op, theirs] : other.strays_) {
    if (WantsStrayOf(op, theirs.by.block)) AddStray(op, theirs);
  }
}

bool Observer::WantsStrayOf(const Op* op, const Sides& block) const {
  const auto order = [](const Sides& id) { return std::tuple(id[2], id[1], id[0]); };
  const auto known = strays_.find(op);
  return known == strays_.end() || order(block) < order(known->second.by.block);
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
