#include "capture/lower/work/observed.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "capture/footprint/bounds.h"
#include "capture/lower/memory/access.h"
#include "geometry/overlap.h"

namespace racecheck::lower {
namespace {

using footprint::Doubt;
using footprint::Footprint;

// All but its bytes.
footprint::Access KindOf(const log::Touch& touch, bool follows_flags) {
  footprint::Access access = {.before_wait = false};
  if (touch.flags & log::Touch::kBound) access.doubt = Doubt::kIrregular;
  // A trace has no atomic loads and stores. Those of two launches may well be meant to meet.
  const bool is_followed =
      follows_flags && (touch.mode == log::Touch::kAtomic || (touch.flags & log::Touch::kReleases));
  if ((touch.flags & log::Touch::kOrdered) && !is_followed) access.doubt = Doubt::kDeviceFlag;
  if (touch.mode == log::Touch::kWrite) access.mode = footprint::Mode::kWrite;
  if (touch.mode != log::Touch::kAtomic) return access;
  access.mode = footprint::Mode::kAtomic;
  access.atomic = {static_cast<footprint::Operator>(touch.operation),
                   static_cast<footprint::DataType>(touch.data_type),
                   (touch.flags & log::Touch::kReturns) != 0, touch.addends};
  if (touch.scope == log::Touch::kBlock) access.scope = footprint::AtomicScope::kBlock;
  if (touch.scope == log::Touch::kSystem) access.scope = footprint::AtomicScope::kSystem;
  return access;
}

bool Meet(const footprint::Access& a, const footprint::Access& b) {
  return geometry::FindSharedByte(a.region, b.region).outcome !=
         geometry::ByteSearch::Outcome::kNone;
}

bool MaySynchronize(const log::Touch& touch) {
  return touch.flags & (log::Touch::kVolatile | log::Touch::kOrdered | log::Touch::kReturns);
}

bool MayPoll(const log::Touch& touch) {
  return touch.mode == log::Touch::kRead && (touch.flags & log::Touch::kVolatile);
}

// An access has one doubt, so in a launch that `polls`, any other may hide that of a flag.
void DoubtWhatFlagsMayOrder(const Footprint& inferred, std::span<footprint::Access> accesses,
                            bool polls = false) {
  for (const footprint::Access& flagged : inferred.accesses) {
    if (polls ? flagged.exact() : flagged.doubt != Doubt::kDeviceFlag) continue;
    for (footprint::Access& access : accesses) {
      if (access.mode == flagged.mode && Meet(access, flagged)) access.doubt = Doubt::kDeviceFlag;
    }
  }
  if (inferred.opaque.empty()) return;
  for (footprint::Access& access : accesses) access.doubt = Doubt::kDeviceFlag;
}

// A launch may read what it has just written itself, and the record does not say which came first.
void DoubtReadsOfOwnWrites(const Footprint& inferred, Footprint& found) {
  constexpr size_t kMostToCompare = 256;
  const bool is_too_many = found.accesses.size() > kMostToCompare;
  for (footprint::Access& read : found.accesses) {
    const auto is_write_of_it = [&](const footprint::Access& other) {
      return other.mode == footprint::Mode::kWrite && (is_too_many || Meet(read, other));
    };
    const auto proves_it = [&](const footprint::Access& other) {
      return other.mode == footprint::Mode::kRead && other.exact() && Meet(read, other);
    };
    if (read.mode == footprint::Mode::kRead && std::ranges::none_of(inferred.accesses, proves_it) &&
        std::ranges::any_of(found.accesses, is_write_of_it)) {
      read.doubt = Doubt::kOwnWrite;
    }
  }
}

void AddWhatMayComeEarly(const Footprint& inferred, Footprint& found) {
  found.opaque = inferred.opaque;
  for (footprint::Access access : inferred.accesses) {
    const std::optional<footprint::Mode> hoisted = access.EarlyMode();
    if (!access.before_wait && !hoisted) continue;
    if (!std::exchange(access.before_wait, true)) {
      access.mode = *hoisted;
      access.doubt = inferred.hoisting;
    }
    access.atomic.addends = 0;  // The observed access counts them.
    found.accesses.push_back(std::move(access));
  }
}

// `placed` are the touches that phases have placed among the launch's flags. A bound that says no
// more than one of those would only take that order away again.
void AddBounds(const Footprint& inferred, std::span<const log::Touch> placed, Footprint& found) {
  const auto is_placed = [&](const footprint::Access& bound) {
    return std::ranges::any_of(placed, [&](const log::Touch& touch) {
      const bool holds_it = touch.address <= bound.region.start &&
                            bound.region.end() <= touch.address + touch.run_bytes;
      return bound.doubt == Doubt::kDeviceFlag ||
             (holds_it && KindOf(touch, true).mode == bound.mode);
    });
  };
  found.opaque = inferred.opaque;
  for (footprint::Access access : inferred.accesses) {
    access.atomic.addends = 0;
    if (!access.exact() && !is_placed(access)) found.accesses.push_back(std::move(access));
  }
}

}  // namespace

// Neighbouring blocks of a pool are one run of bytes, and yet each is a buffer of its own.
void AddTouch(const log::Touch& touch, bool follows_flags, const AddressSpace& space,
              Footprint& found) {
  Access bytes = AccessOf(touch);
  const Range hull = Normalize(bytes);
  if (hull.size() == 0) return;
  for (const Range part : space.CutAtBlocks(hull)) {
    for (geometry::Region& piece : geometry::Clip(*RegionOf(bytes), part.begin, part.end)) {
      found.accesses.emplace_back(KindOf(touch, follows_flags)).region = std::move(piece);
    }
  }
}

PhasedFootprint ObservedFootprint(const Run& run, const Circumstances& circumstances,
                                  const AddressSpace& space,
                                  const std::function<Footprint()>& infer) {
  std::optional<Footprint> kept;
  const auto inferred = [&]() -> const Footprint& { return kept ? *kept : kept.emplace(infer()); };
  PhasedFootprint found;
  const bool follows_flags = run.Has(log::Execution::kFlagsAreFollowed);
  const auto add = [&](const log::Touch& touch) {
    const size_t first = found.accesses.size();
    AddTouch(touch, follows_flags, space, found);
    if (!MayPoll(touch)) return;
    const std::span polls = std::span(found.accesses).subspan(first);
    if (follows_flags) return DoubtWhatFlagsMayOrder(inferred(), polls);
    // The device has not said which of them wait, and inference misses a flag beside its data.
    for (footprint::Access& poll : polls) poll.doubt = Doubt::kDeviceFlag;
  };
  if (circumstances.has_phases) {
    for (const Run::Phase& phase : run.phases) {
      std::ranges::for_each(phase.touches, add);
      found.phase_ends.push_back(found.accesses.size());
    }
  } else {
    std::ranges::for_each(run.touches, add);
  }
  if (!follows_flags && std::ranges::any_of(run.touches, MaySynchronize)) {
    DoubtWhatFlagsMayOrder(inferred(), found.accesses, run.HasStrongLoads());
  }
  if (circumstances.checks_initialization) DoubtReadsOfOwnWrites(inferred(), found);
  if (!circumstances.device_runs_this_ptx) {
    for (footprint::Access& access : found.accesses) access.doubt = Doubt::kOtherArchitecture;
  }
  if (!circumstances.device_runs_this_ptx ||
      (run.record.flags & log::Execution::kAtomicsSteerAccesses)) {
    AddBounds(inferred(),
              std::span(run.touches).first(circumstances.has_phases ? run.touches.size() : 0),
              found);
  }
  if (run.record.flags & log::Execution::kHasDependencyInstructions) {
    found.waits = inferred().waits;
    found.triggers_before_wait = inferred().triggers_before_wait;
    if (circumstances.starts_early && found.waits) AddWhatMayComeEarly(inferred(), found);
  }
  return found;
}

bool MayOverrunIntoNeighbour(const Run& run, const footprint::Launch& launch,
                             const footprint::Memory& memory, const AddressSpace& space) {
  const auto is_given = [&](uint64_t address) {
    const auto holds_it = [&](const footprint::Access& bound) {
      return bound.region.start <= address && address < bound.region.end();
    };
    return std::ranges::any_of(footprint::ScanArguments(launch, memory, Doubt::kNone), holds_it);
  };
  for (const log::Touch& touch : run.touches) {
    if (touch.flags & log::Touch::kBound) continue;
    for (const Range part : space.CutAtBlocks(Range::Sized(touch.address, touch.run_bytes))) {
      if (part.begin == touch.address || !space.StartsBoundedBlock(part.begin)) continue;
      if (is_given(part.begin - 1) && !is_given(part.begin)) return true;
    }
  }
  return false;
}

}  // namespace racecheck::lower
