#include "capture/lower/work/strays.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "capture/lower/memory/access.h"

namespace racecheck::lower {
namespace {

using Accessor = AddressSpace::Accessor;

// Farther from an allocation than this, an address is no overrun of it.
constexpr uint64_t kFarthestAfter = 16 << 20;
constexpr uint64_t kFarthestBefore = 1 << 10;
// So that no offset of an access overflows.
constexpr uint64_t kLargestOffset = uint64_t{1} << 62;

const char* NameOf(log::Stray::Space space) {
  if (space == log::Stray::kShared) return "the block's shared memory";
  if (space == log::Stray::kLocal) return "the thread's local memory";
  return space == log::Stray::kParameters ? "the kernel's arguments" : "unallocated memory";
}

}  // namespace

bool Strays::PlaceNearAllocation(Access& access) const {
  const uint64_t address = access.offset_bytes;
  const auto before =
      space_.Within({address - std::min(address, kFarthestAfter), address + 1}, Accessor::kKernel);
  const auto after = space_.Within(Range::Sized(address, kFarthestBefore), Accessor::kKernel);
  const auto live = std::ranges::find(before.rbegin(), before.rend(), false, &Allocation::freed);
  const Allocation* nearest = space_.At(address, Accessor::kKernel);
  if (nearest == nullptr && live != before.rend()) nearest = *live;
  const bool is_underrun =
      !after.empty() && !after.front()->freed && after.front()->range.begin > address &&
      (nearest == nullptr || after.front()->range.begin - address < address - nearest->range.end);
  if (is_underrun) nearest = after.front();
  if (nearest == nullptr) return false;
  access.buffer = nearest->buffer;
  access.offset_bytes = address - nearest->range.begin;
  if (!is_underrun) return true;
  // An offset cannot be negative, but a stride can. So it starts past the end, and steps back.
  access.offset_bytes = nearest->range.size();
  access.dimensions = {{2, -static_cast<int64_t>(nearest->range.end - address)}};
  return true;
}

void Strays::AddOps(const Run& run, SiteId launch, Task& task) {
  for (size_t i = 0; i < run.strays.size(); ++i) {
    const log::Stray& stray = run.strays[i];
    const SiteId site = sites_.Inside(launch, run.files[i], stray.line);
    const bool is_first = reported_.insert(site).second;
    Access access = Span(stray.writes ? Mode::kWrite : Mode::kRead, stray.address, stray.size);
    if (stray.space != log::Stray::kGlobal || !PlaceNearAllocation(access)) {
      if (!is_first) continue;  // Two such ops would race with each other.
      access.buffer = out_.AddBuffer({{.given = NameOf(stray.space)}, stray.space_bytes});
      access.offset_bytes = std::min(stray.address, kLargestOffset);
    }
    task.ops.push_back({.site = site, .accesses = {access}});
    if (!is_first) continue;
    remarks_.Note(
        absl::StrCat("the first stray ", stray.writes ? "write" : "read", " of {} was by thread (",
                     absl::StrJoin(stray.thread, ", "), ") of block (",
                     absl::StrJoin(stray.block, ", "), "); the virtual device left it out"),
        site);
  }
}

}  // namespace racecheck::lower
