// Merges the lists of blocks that have ended into one entry for each op.
//
// If nothing can come to follow those blocks, whatever races with one entry of such a list races
// with its head, so a report only loses the block and the thread. Otherwise the entry is vague: an
// access that has seen no flag races with it, and of any other that cannot be told.
#pragma once

#include <cstdint>
#include <vector>

#include "ptx/execute/races/fates.h"
#include "ptx/execute/races/shadow/page.h"

namespace racecheck::execute {

class Blur {
 public:
  Blur(std::vector<Accessor>& entries, const Fates& fates) : entries_(entries), fates_(fates) {}

  // Gives a stamp that stands for this one, and that more cells have.
  Stamp Of(Stamp stamp);
  // It packs the page too, if that has small cells.
  void Apply(Page& page);
  // From now on, it does not spare a store by one thread that a flag may publish.
  void IncludeResults() { spares_results_ = false; }
  // The entries have moved.
  void Reset() { blurred_.clear(); }

 private:
  // The least of its entries'. One that must stay exact counts as open.
  Fate FateOf(uint32_t list) const;
  uint32_t EntryFor(uint32_t list, uint32_t past, Fate fate);

  std::vector<Accessor>& entries_;
  const Fates& fates_;
  std::vector<uint32_t> blurred_;  // Entries.
  bool spares_results_ = true;
};

}  // namespace racecheck::execute
