#include "virtual/device/touches.h"

#include <algorithm>

#include "virtual/device/memory_map.h"

namespace racecheck::virtual_gpu {
namespace {

using log::Touch;

constexpr double kMostRunsToMark = 1 << 16;

// Whether `holds` does for each run of bytes. It stops at the first for which it does not.
template <typename Holds>
bool AllRuns(const Touch& touch, const Holds& holds) {
  for (std::uint64_t outer = 0; outer < touch.counts[1]; ++outer) {
    for (std::uint64_t inner = 0; inner < touch.counts[0]; ++inner) {
      const std::uint64_t offset = inner * touch.strides[0] + outer * touch.strides[1];
      if (!holds(Range::Sized(touch.address + offset, touch.run_bytes))) return false;
    }
  }
  return true;
}

bool HasFewRuns(const Touch& touch) {
  return 1.0 * touch.counts[0] * touch.counts[1] <= kMostRunsToMark;
}

}  // namespace

Touch Repeated(Touch run, std::span<Repeat> repeats) {
  std::ranges::sort(repeats, {}, &Repeat::stride_bytes);
  int used = 0;
  for (const auto [count, stride] : repeats) {
    if (count == 1 || stride == 0) continue;
    if (used == 0 && stride <= run.run_bytes) {
      run.run_bytes += (count - 1) * stride;
    } else if (used != 0 && stride == run.counts[used - 1] * run.strides[used - 1]) {
      run.counts[used - 1] *= count;
    } else {
      if (used == 2) {
        run = {.address = run.address,
               .run_bytes = HullOf(run).size(),
               .mode = run.mode,
               .flags = Touch::kBound};
        used = 0;
      }
      run.counts[used] = count;
      run.strides[used++] = stride;
    }
  }
  return run;
}

Range HullOf(const Touch& touch) {
  return Range::Sized(touch.address, touch.run_bytes + (touch.counts[0] - 1) * touch.strides[0] +
                                         (touch.counts[1] - 1) * touch.strides[1]);
}

void AppendRuns(const Touch& touch, std::vector<Range>& runs) {
  AllRuns(touch, [&](Range bytes) {
    runs.push_back(bytes);
    return true;
  });
}

bool IsLive(const Touch& touch) {
  const auto is_live = [](Range bytes) { return TheMemoryMap().IsLive(bytes); };
  const Range hull = HullOf(touch);
  return hull.end != UINT64_MAX && (is_live(hull) || AllRuns(touch, is_live));
}

bool IsKnown(const Touch& touch) {
  const auto is_known = [](Range bytes) { return TheMemoryMap().IsKnown(bytes); };
  return is_known(HullOf(touch)) || AllRuns(touch, is_known);
}

void MarkKnown(const Touch& touch) {
  if ((touch.flags & Touch::kBound) != 0 || !HasFewRuns(touch)) return;
  if (TheMemoryMap().IsKnown(HullOf(touch))) return;
  AllRuns(touch, [](Range bytes) {
    TheMemoryMap().MarkKnown(bytes);
    return true;
  });
}

void MarkUnknown(const Touch& touch) {
  if (!HasFewRuns(touch)) return TheMemoryMap().MarkUnknown(HullOf(touch));
  AllRuns(touch, [](Range bytes) {
    TheMemoryMap().MarkUnknown(bytes);
    return true;
  });
}

}  // namespace racecheck::virtual_gpu
