#include "ptx/execute/races/shadow/blur.h"

#include <algorithm>

namespace racecheck::execute {
namespace {

constexpr uint32_t kLargestShiftToPack = 2;

// A block hands on its result by a store of one thread, so a later block will ask about that.
bool MayBeResult(const Accessor& entry) {
  return entry.mode == AccessKind::Mode::kWrite && entry.lane_shift == Accessor::kOneLane;
}

}  // namespace

Fate Blur::FateOf(uint32_t list) const {
  Fate least = Fate::kDismissed;
  for (uint32_t at = list; at != 0; at = entries_[at].next) {
    const Accessor& entry = entries_[at];
    if (entry.reach != Accessor::kWeak) return Fate::kOpen;
    if (entry.block == Accessor::kAnyBlock) {
      if (entry.is_vague || entry.is_group) least = Fate::kPublished;
      continue;
    }
    const Fate fate = fates_.Of(entry.block);
    if (fate == Fate::kOpen) return Fate::kOpen;
    if (fate == Fate::kPublished && spares_results_ && MayBeResult(entry)) return Fate::kOpen;
    least = std::min(least, fate);
  }
  return least;
}

uint32_t Blur::EntryFor(uint32_t list, uint32_t past, Fate fate) {
  if (list == 0) return 0;
  const Accessor& head = entries_[list];
  const Accessor blurred = {.block = Accessor::kAnyBlock,
                            .op = head.op,
                            .past = past,
                            .mode = head.mode,
                            .has_passed_old_value = head.has_passed_old_value,
                            .is_vague = fate == Fate::kPublished};
  const auto found =
      std::ranges::find(blurred_, blurred, [&](uint32_t at) { return entries_[at]; });
  if (found != blurred_.end()) return *found;
  entries_.push_back(blurred);
  return blurred_.emplace_back(entries_.size() - 1);
}

Stamp Blur::Of(Stamp stamp) {
  const uint32_t list = ListOf(stamp);
  const Fate fate = list == 0 ? Fate::kOpen : FateOf(list);
  if (fate == Fate::kOpen) return stamp;
  const uint32_t past = entries_[list].past;
  const Fate fate_of_past = FateOf(past);
  if (fate_of_past == Fate::kOpen) return stamp;
  return StampOf(EntryFor(list, EntryFor(past, 0, fate_of_past), fate), 0);
}

void Blur::Apply(Page& page) {
  if (page.is_frozen()) return;
  if (page.is_packed()) return page.Thin([&](Stamp stamp) { return Of(stamp); });
  for (std::vector<Stamp>* stamps : {&page.stamps.writers, &page.stamps.readers}) {
    for (Stamp& stamp : *stamps) stamp = Of(stamp);
  }
  if (page.shift <= kLargestShiftToPack) page.Pack();
}

}  // namespace racecheck::execute
