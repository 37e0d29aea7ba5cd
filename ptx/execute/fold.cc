#include "ptx/execute/fold.h"

#include <algorithm>
#include <utility>

namespace racecheck::execute {

void Folder::Add(Range run) {
  while (run.size() != 0) {
    if (run.begin >= allocation_end_) {
      EndRun();
      End(0);
      End(1);
      // It may have been freed while the launch was suspended.
      const Extent extent = device_.ExtentAt(run.begin);
      allocation_end_ = std::max(extent.allocation.end, extent.bytes.end);
    }
    if (run_.size() == 0 || run.begin - run_.end > gap_) {
      EndRun();
      run_.begin = run.begin;
    }
    run.begin = run_.end = std::min(run.end, allocation_end_);
  }
}

void Folder::EndRun() {
  const Range run = std::exchange(run_, {});
  if (run.size() != 0) Extend(0, {run.begin, run.size()});
}

void Folder::Extend(int axis, const Strided& next) {
  std::optional<Strided>& region = growing_[axis];
  const bool is_alike =
      region && region->run_bytes == next.run_bytes &&
      (axis == 0 || (region->counts[0] == next.counts[0] && region->strides[0] == next.strides[0]));
  if (is_alike && region->counts[axis] == 1) region->strides[axis] = next.start - region->start;
  if (is_alike && next.start == region->start + region->counts[axis] * region->strides[axis]) {
    ++region->counts[axis];
    return;
  }
  End(axis);
  region = next;
}

void Folder::End(int axis) {
  const std::optional<Strided> region = std::exchange(growing_[axis], std::nullopt);
  if (region && axis == 0) Extend(1, *region);
  if (region && axis == 1) regions_.push_back(*region);
}

std::vector<Strided> Folder::Finish() && {
  EndRun();
  End(0);
  End(1);
  return std::move(regions_);
}

}  // namespace racecheck::execute
