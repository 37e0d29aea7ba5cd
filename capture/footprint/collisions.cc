#include "capture/footprint/collisions.h"

#include <algorithm>
#include <tuple>

#include "absl/hash/hash.h"
#include "geometry/overlap.h"

namespace racecheck::footprint {
namespace {

using Outcome = geometry::ByteSearch::Outcome;

constexpr size_t kMostAccesses = 64;
constexpr size_t kMostSeen = 1 << 16;

// Calls visit(read, write) for each pair of exact accesses whose extents meet.
template <typename Visit>
void ForEachNearPair(const Footprint& reader, const Footprint& writer, const Visit& visit) {
  for (const Access& write : writer.accesses) {
    if (write.mode != Mode::kWrite || !write.exact()) continue;
    for (const Access& read : reader.accesses) {
      if (read.mode == Mode::kRead && read.exact() && read.region.start < write.region.end() &&
          write.region.start < read.region.end()) {
        visit(read.region, write.region);
      }
    }
  }
}

bool MaySynchronize(const Footprint& footprint) {
  const auto may = [](const Access& access) {
    return access.mode == Mode::kAtomic || access.doubt == Doubt::kDeviceFlag;
  };
  return !footprint.opaque.empty() || std::ranges::any_of(footprint.accesses, may) ||
         std::ranges::any_of(footprint.unplaced, may);
}

std::optional<uint64_t> FindRacingByte(const Footprint& reader, const Footprint& writer) {
  std::optional<uint64_t> found;
  ForEachNearPair(reader, writer, [&](const geometry::Region& read, const geometry::Region& write) {
    const geometry::ByteSearch shared = geometry::FindSharedByte(read, write);
    // All blocks may store one value, and each read its own store.
    const auto writes_it = [&](const Access& own) {
      const auto byte = geometry::Region::Range(shared.byte, shared.byte + 1);
      return own.mode != Mode::kRead &&
             geometry::FindSharedByte(own.region, byte).outcome != Outcome::kNone;
    };
    if (shared.outcome == Outcome::kFound && std::ranges::none_of(reader.accesses, writes_it)) {
      found = shared.byte;
    }
  });
  return found;
}

}  // namespace

std::optional<Collision> Collisions::Find(uint32_t site, Launch launch, const Footprint& whole,
                                          const Memory& memory) {
  if (whole.accesses.size() > kMostAccesses) return std::nullopt;
  std::optional<uint64_t> shape;
  ForEachNearPair(whole, whole, [&](const geometry::Region& read, const geometry::Region& write) {
    const auto facts =
        std::tuple(shape, site, launch.module, std::hash<std::string_view>()(launch.kernel),
                   launch.grid, launch.block, static_cast<int64_t>(read.start - write.start),
                   static_cast<int64_t>(read.end() - write.start),
                   static_cast<int64_t>(write.end() - write.start));
    shape = absl::Hash<decltype(facts)>()(facts);
  });
  if (seen_.size() == kMostSeen) seen_.clear();
  if (!shape || !seen_.insert(*shape).second || MaySynchronize(whole)) return std::nullopt;
  for (uint32_t axis = 0; axis < launch.grid.size(); ++axis) {
    if (launch.grid[axis] < 2) continue;
    Footprint parts[2];  // By is_first.
    for (const uint32_t is_first : {0, 1}) {
      launch.part = {axis, is_first};
      parts[is_first] = analyzer_.Analyze(launch, memory);
    }
    for (const uint32_t is_first : {0, 1}) {
      const std::optional<uint64_t> byte = FindRacingByte(parts[is_first], parts[1 - is_first]);
      if (byte) return Collision{{axis, is_first}, *byte};
    }
  }
  return std::nullopt;
}

}  // namespace racecheck::footprint
