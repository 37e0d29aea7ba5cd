#include "geometry/coverage.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "geometry/axes.h"
#include "geometry/overlap.h"
#include "geometry/plain.h"
#include "geometry/region.h"
#include "geometry/runs.h"

namespace racecheck::geometry {
namespace {

using Outcome = ByteSearch::Outcome;

constexpr uint64_t kBaseWork = uint64_t{1} << 22;
constexpr uint64_t kWorkPerCover = 64;
// A gap in a union repeats only if all its regions do, and each costs time at every gap.
constexpr size_t kMaxRegionsBehindGap = 64;

// Notices when the walk has begun to repeat itself. A region repeats at each of its strides, for a
// shorter way at the shorter ones, so there is one watch for each scale of stride.
class Repetition {
 public:
  // `scales` has bit b set if there is a stride in [2^b, 2^(b+1)).
  Repetition(uint64_t scales, Address from) {
    for (; scales != 0; scales &= scales - 1) {
      const uint64_t bit = scales & -scales;
      watches_.push_back({.max_stride = bit + (bit - 1), .from = from});
    }
  }

  // The walk is crossing a stretch at `address` because of this nested region.
  void RelyOn(const Region& region, Address address) {
    Address block_start = region.start;
    Address block_bytes = region.end() - region.start;
    size_t axes = region.axes.size();
    for (auto watch = watches_.rbegin(); watch != watches_.rend(); ++watch) {
      const auto in_block = [&] {
        return address >= block_start && address < block_start + block_bytes;
      };
      for (; axes > 0 && in_block() && region.axes[axes - 1].stride_bytes > watch->max_stride;
           --axes) {
        const Axis& axis = region.axes[axes - 1];
        block_start = address - Residue(address - block_start, axis.stride_bytes);
        block_bytes -= Reach(axis);
      }
      if (axes > 0 && in_block()) {
        watch->Include(region.axes[axes - 1].stride_bytes, block_start + block_bytes);
      } else {
        watch->until = address;
      }
    }
  }

  // Forgets everything at the next Advance.
  void Restart() {
    if (!watches_.empty()) watches_.back().until = -Stretch::kEndless;
  }

  // The walk has found nothing below `address`. Returns how far that is sure to hold.
  Address Advance(Address address) {
    size_t expired = 0;
    for (size_t i = 0; i < watches_.size(); ++i) {
      const Watch& watch = watches_[i];
      if (watch.period != 0 && address - watch.from >= watch.period &&
          watch.until != Stretch::kEndless) {
        address = std::max(address, watch.until);
      }
      if (address >= watch.until) expired = i + 1;
    }
    // Finer watches restart too: a watch must know every region behind a jump that it spans.
    for (size_t i = 0; i < expired; ++i) {
      watches_[i] = {.max_stride = watches_[i].max_stride, .from = address};
    }
    return address;
  }

 private:
  // Each stretch since `from` is due to a region that repeats every `period` bytes up to `until`.
  struct Watch {
    uint64_t max_stride = 0;
    Address from = 0;
    Address until = Stretch::kEndless;
    uint64_t period = 1;  // 0: too long to be of use.

    void Include(uint64_t stride, Address end) {
      until = std::min(until, end);
      if (period % stride == 0) return;
      const uint64_t factor = stride / std::gcd(period, stride);
      period = factor > UINT64_MAX / period ? 0 : period * factor;
    }
  };

  std::vector<Watch> watches_;  // Finest first.
};

class Walk {
 public:
  Walk(std::vector<RunCursor> within, RunCursor covers, Address begin)
      : within_(std::move(within)),
        covers_(std::move(covers)),
        repetition_(Scales(), begin),
        address_(begin) {}

  ByteSearch RunTo(Address end) {
    const uint64_t max_work = kBaseWork + kWorkPerCover * covers_.regions().size();
    for (uint64_t step = 1; address_ < end; ++step) {
      if (Work() > max_work) return {Outcome::kUndecided};
      // One region with an odd stride can spoil the period. Trying afresh, ever more rarely and
      // with the other preference, finds a set of regions without it.
      if (step >= 64 && std::has_single_bit(step)) {
        repetition_.Restart();
        prefer_covers_ = !prefer_covers_;
      }
      if (!CrossStretch()) return {Outcome::kFound, address_};
    }
    return {};
  }

 private:
  uint64_t Scales() const {
    uint64_t scales = 0;
    const auto add = [&](const RunCursor& cursor) {
      for (const Region& region : cursor.regions()) {
        for (const Axis& axis : region.axes) scales |= std::bit_floor(axis.stride_bytes);
      }
    };
    std::ranges::for_each(within_, add);
    add(covers_);
    return scales;
  }

  uint64_t Work() const {
    uint64_t work = covers_.work();
    for (const RunCursor& cursor : within_) work += cursor.work();
    return work;
  }

  // False if the byte at `address_` is the one sought.
  bool CrossStretch() {
    const Stretch cover = covers_.Seek(address_);
    Address end = cover.inside ? cover.end : address_;
    const RunCursor* lacking = nullptr;
    if (!cover.inside || !prefer_covers_) {
      for (RunCursor& cursor : within_) {
        const Stretch stretch = cursor.Seek(address_);
        if (stretch.inside || stretch.end <= end) continue;
        end = stretch.end;
        lacking = &cursor;
      }
    }
    if (end == address_) return false;

    if (lacking == nullptr) {
      repetition_.RelyOn(covers_.holder(), address_);
    } else if (lacking->regions().size() > kMaxRegionsBehindGap) {
      repetition_.Restart();
    } else {
      for (const Region& region : lacking->regions()) repetition_.RelyOn(region, address_);
    }
    address_ = repetition_.Advance(end);
    return true;
  }

  std::vector<RunCursor> within_;
  RunCursor covers_;
  Repetition repetition_;
  Address address_;
  bool prefer_covers_ = false;  // Otherwise the longest stretch is taken.
};

}  // namespace

ByteSearch FindUncoveredByte(std::span<const Region> within, std::span<const Region> covers) {
  Address begin = -Stretch::kEndless;
  Address end = Stretch::kEndless;
  for (const Region& region : within) {
    begin = std::max(begin, region.start);
    end = std::min(end, region.end());
    const auto contains = [&](const Region& cover) { return PlainlyContains(cover, region); };
    if (std::ranges::any_of(covers, contains)) return {};
  }
  if (begin >= end) return {};
  if (within.size() == 2 && FindSharedByte(within[0], within[1]).outcome == Outcome::kNone) {
    return {};
  }

  // Regions too tangled to walk are left out. That can only turn up a byte too many, and a byte is
  // easy to test against them afterwards.
  std::vector<std::pair<const Region*, Outcome>> left_out;
  std::vector<RunCursor> within_cursors;
  for (const Region& region : within) {
    if (std::vector<Region> pieces; SplitIntoNested(region, pieces)) {
      within_cursors.emplace_back(std::move(pieces));
    } else {
      left_out.emplace_back(&region, Outcome::kFound);
    }
  }
  std::vector<Region> cover_pieces;
  for (const Region& cover : covers) {
    if (cover.start >= end || cover.end() <= begin) continue;
    if (!SplitIntoNested(cover, cover_pieces)) left_out.emplace_back(&cover, Outcome::kNone);
  }

  const ByteSearch search =
      Walk(std::move(within_cursors), RunCursor(std::move(cover_pieces)), begin).RunTo(end);
  if (search.outcome != Outcome::kFound) return search;
  const Region byte = Region::Range(search.byte, search.byte + 1);
  for (const auto& [region, needed] : left_out) {
    if (FindSharedByte(*region, byte).outcome != needed) return {Outcome::kUndecided};
  }
  return search;
}

}  // namespace racecheck::geometry
