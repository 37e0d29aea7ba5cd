// Visits the runs of a union of regions in address order, and can jump ahead at any time.
//
// A region is "nested" if each row of each axis ends before the next begins, so that division finds
// the run at any address. Any region can be split into nested ones.
#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "geometry/region.h"

namespace racecheck::geometry {

// Appends nested regions whose union is `region`. False, appending none, if that takes over 4,096.
bool SplitIntoNested(const Region& region, std::vector<Region>& pieces);

// The bytes from some address up to `end`, which are all in a set or all outside it.
struct Stretch {
  static constexpr Address kEndless = Address{1} << 126;

  bool inside = false;
  Address end = kEndless;
};

class RunCursor {
 public:
  explicit RunCursor(std::vector<Region> nested);
  RunCursor(RunCursor&&) = default;  // A copy would point into the original.

  // The stretch at `address`, which never goes down from one call to the next. It costs O(log n)
  // for each region that has begun or ended a run since the last call.
  Stretch Seek(Address address);

  // After Seek has said `inside`: a region that holds the whole stretch.
  const Region& holder() const { return *holder_; }
  const std::vector<Region>& regions() const { return regions_; }
  // How many times it has looked into a region.
  uint64_t work() const { return work_; }

 private:
  using Change = std::pair<Address, const Region*>;  // Where the region next needs a look.

  std::vector<Region> regions_;
  std::priority_queue<Change, std::vector<Change>, std::greater<>> changes_;
  const Region* holder_ = nullptr;
  Address held_until_ = -Stretch::kEndless;
  uint64_t work_ = 0;
};

}  // namespace racecheck::geometry
