#include "ptx/execute/races/shadow/ledger.h"

#include <utility>

#include "common/dcheck.h"

namespace racecheck::execute {
namespace {

constexpr size_t kMostEntries = 1 << 24;
// Longer lists are shortened. The second holds once the ledger must blur.
constexpr size_t kLongList = 1 << 10;
constexpr size_t kLongListUnderPressure = 16;

}  // namespace

Page& Ledger::Fetch(uint64_t base) {
  Page& page = pages_.try_emplace(base, Page{base}).first->second;
  if (!page.is_frozen()) return page;
  Patterns::Thaw(page, entries_);
  cell_bytes_ += page.bytes();
  return page;
}

void Ledger::Refine(Page& page, uint32_t shift) {
  if (shift >= page.shift) return;
  cell_bytes_ -= page.bytes();
  page.Unpack();
  const uint32_t steps = std::exchange(page.shift, shift) - shift;
  for (std::vector<Stamp>* stamps : {&page.stamps.writers, &page.stamps.readers}) {
    const size_t count = stamps->size();
    stamps->resize(count << steps);
    for (size_t cell = count; cell-- > 0;) {
      const Stamp whole = (*stamps)[cell];
      const uint32_t lane_shift = entries_[ListOf(whole)].lane_shift;
      for (uint32_t part = 0; part < 1U << steps; ++part) {
        (*stamps)[(cell << steps) + part] = whole + (part << shift >> lane_shift);
      }
    }
  }
  cell_bytes_ += page.bytes();
}

void Ledger::Open(Page& page, Cells cells) {
  cell_bytes_ -= page.bytes();
  page.Open(cells, spare_);
}

void Ledger::Close(Page& page, Cells cells) {
  page.Close(cells, spare_, [&](Stamp stamp) { return blur_.Of(stamp); });
  cell_bytes_ += page.bytes();
}

void Ledger::End(uint32_t first_block, uint32_t count, bool have_published) {
  fates_.End(first_block, count, have_published);
  if (list_bytes() > compact_at_) Compact();
}

void Ledger::Clear() {
  if (entries_.size() == 1) return;
  entries_.resize(1);
  cell_bytes_ = 0;
  recent_ = {};
  blur_.Reset();
  for (auto& [base, page] : pages_) {
    DCHECK(!page.is_frozen());
    page.Unpack();
    page.stamps.writers.clear();
    page.stamps.readers.clear();
    page.shift = Page::kLargestShift;
  }
}

void Ledger::Compact() {
  const size_t room = kFreeBytes + page_bytes();
  freezes_ |= list_bytes() > room;
  const bool is_filling = list_bytes() > room - kFreeBytes / 2;
  size_t dropped = 0;  // Scattered reads will make these again.
  for (auto& [base, page] : pages_) {
    const auto is_none = [](Stamp stamp) { return ListOf(stamp) == 0; };
    if (std::ranges::all_of(page.stamps.readers, is_none)) {
      dropped += std::exchange(page.stamps.readers, {}).size() * sizeof(Stamp);
    }
  }
  if (freezes_) {
    // Once it must blur, new patterns are those of scattered accesses, and would soon be thawed.
    patterns_.Freeze(pages_, entries_, fates_, blurs_ ? 0 : room / 2, room / 2 + kFewBytes);
  } else if (is_filling || patterns_.bytes() != 0) {
    // Tiny blocks need only a few patterns, and are frozen before the entries' vector doubles.
    patterns_.Freeze(pages_, entries_, fates_, kFewBytes / 4, kFewBytes / 2);
  }
  recent_pages_ = {};
  if (blurs_) BlurAll();
  Shorten();
  if (freezes_ && !blurs_ && list_bytes() + dropped + patterns_.bytes() > room) {
    blurs_ = true;
    BlurAll();
    Shorten();
  }
  // Only blocks with very few bytes each have so many results.
  if (blurs_ && entries_.size() * sizeof(Accessor) > room / 2) blur_.IncludeResults();
  is_full_ = entries_.size() > kMostEntries;
  const size_t growth = list_bytes() / (freezes_ ? 4 : 2);
  // Scattered accesses thaw each pattern again, which alone must not bring the next compaction.
  compact_at_ = list_bytes() + (blurs_ ? 0 : dropped + patterns_.bytes()) +
                std::clamp(growth, kFewBytes, kMostEntries * sizeof(Accessor));
}

void Ledger::BlurAll() {
  for (auto& [base, page] : pages_) blur_.Apply(page);
}

void Ledger::Shorten() {
  Sweep();
  if (entries_.size() * sizeof(Accessor) < kFewBytes / 2) return;
  const size_t longest = blurs_ ? kLongListUnderPressure : kLongList;
  if (groups_.Gather(pages_, entries_, fates_, longest)) Sweep();
}

// A list's tail and its past are older than its head, and stay so.
void Ledger::Sweep() {
  // An entry is needed for its past only if it is some cell's, and not merely in a past itself.
  enum : uint32_t { kIsInAPast = 1, kIsOfACell = 2 };
  const auto for_each_stamp = [&](const auto& visit) {
    for (auto& [base, page] : pages_) {
      std::ranges::for_each(page.stamps.writers, visit);
      std::ranges::for_each(page.stamps.readers, visit);
      for (auto& [writers, readers] : page.palette) {
        visit(writers);
        visit(readers);
      }
    }
  };
  std::vector<uint32_t> moved(entries_.size());
  for_each_stamp([&](Stamp stamp) { moved[ListOf(stamp)] = kIsOfACell; });
  for (size_t at = entries_.size(); at-- > 1;) {
    moved[entries_[at].next] |= moved[at];
    if (moved[at] < kIsOfACell) entries_[at].past = 0;
    moved[entries_[at].past] |= kIsInAPast;
  }
  uint32_t count = 1;
  moved[0] = 0;
  for (size_t at = 1; at < entries_.size(); ++at) {
    if (moved[at] == 0) continue;
    entries_[count] = entries_[at];
    entries_[count].next = moved[entries_[at].next];
    entries_[count].past = moved[entries_[at].past];
    moved[at] = count++;
  }
  for_each_stamp([&](Stamp& stamp) { stamp = StampOf(moved[ListOf(stamp)], FirstLaneOf(stamp)); });
  entries_.resize(count);
  recent_ = {};
  blur_.Reset();
  cell_bytes_ = 0;
  for (const auto& [base, page] : pages_) cell_bytes_ += page.bytes();
}

}  // namespace racecheck::execute
