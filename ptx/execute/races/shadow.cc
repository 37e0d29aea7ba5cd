#include "ptx/execute/races/shadow.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/dcheck.h"

namespace racecheck::execute {
namespace {

using Mode = AccessKind::Mode;

constexpr uint32_t kLaneBits = 5;
constexpr uint32_t kPageBytes = 1 << 12;
constexpr size_t kWordsOfAnEntry = sizeof(Accessor) / sizeof(uint32_t);
constexpr size_t kFewWords = 1 << 20;
constexpr size_t kMostEntries = 1 << 24;
constexpr uint32_t kNoList = UINT32_MAX;

// Calls visit(begin, end, list) for each stretch of cells that have one list.
template <typename Visit>
void ForEachStretch(std::span<const uint32_t> stamps, uint32_t begin, uint32_t end,
                    const Visit& visit) {
  uint32_t differences = 0;
  for (uint32_t cell = begin; cell < end; ++cell) differences |= stamps[cell] ^ stamps[begin];
  if (differences >> kLaneBits == 0) return visit(begin, end, stamps[begin] >> kLaneBits);
  while (begin < end) {
    const uint32_t list = stamps[begin] >> kLaneBits;
    uint32_t next = begin + 1;
    while (next < end && stamps[next] >> kLaneBits == list) ++next;
    visit(std::exchange(begin, next), next, list);
  }
}

void Keep(const Clash& clash, Clashes& clashes) {
  const auto ops = std::minmax(clash.sides[0].op, clash.sides[1].op);
  if (const auto known = clashes.find(ops); known != clashes.end()) {
    known->second.loading_warps |= clash.loading_warps;
  } else if (clashes.size() < kMostClashes) {
    clashes.emplace(ops, clash);
  }
}

uint32_t LoadingWarp(const Accessor& a, const Accessor& b) {
  const Accessor& load = a.mode == AccessKind::Mode::kRead ? a : b;
  const bool is_plain_load = load.mode == AccessKind::Mode::kRead && load.reach == Accessor::kWeak;
  return is_plain_load && a.block == b.block ? 1U << load.warp : UINT32_MAX;
}

}  // namespace

Shadow::Shadow(bool blocks_meet) : blocks_meet_(blocks_meet), entries_(1), compact_at_(kFewWords) {}

void Shadow::Clear() {
  if (entries_.size() == 1) return;
  entries_.resize(1);
  words_ = 0;
  recent_ = {};
  for (auto& [base, page] : pages_) {
    page.writers.clear();
    page.readers.clear();
    page.shift = Page().shift;
  }
}

void Shadow::Refine(Page& page, uint32_t shift) {
  if (shift >= page.shift) return;
  const uint32_t steps = std::exchange(page.shift, shift) - shift;
  for (std::vector<Stamp>* stamps : {&page.writers, &page.readers}) {
    const size_t count = stamps->size();
    stamps->resize(count << steps);
    words_ += stamps->size() - count;
    for (size_t cell = count; cell-- > 0;) {
      const Stamp whole = (*stamps)[cell];
      const uint32_t lane_shift = entries_[whole >> kLaneBits].lane_shift;
      for (uint32_t part = 0; part < 1U << steps; ++part) {
        (*stamps)[(cell << steps) + part] = whole + (part << shift >> lane_shift);
      }
    }
  }
}

void Shadow::Begin(const Viewpoint& view, const Accessor& self) {
  if (words_ > compact_at_) Compact();
  view_ = &view;
  self_ = self;
  harmless_writers_ = harmless_readers_ = 0;
  extended_ = {kNoList, kNoList};
}

Shadow::Cells Shadow::Enter(const Run& run) {
  run_ = run;
  const uint32_t offset = run.address % kPageBytes;
  const uint64_t base = run.address - offset;
  Page*& recent = recent_pages_[(base * 0x9e37'79b9'7f4a'7c15 >> 58) % recent_pages_.size()];
  if (recent == nullptr || recent->base != base)
    recent = &pages_.try_emplace(base, Page{base}).first->second;
  page_ = recent;
  const uint32_t shift = std::countr_zero(offset | run.size);
  if (shift < page_->shift) Refine(*page_, shift);
  return {offset >> page_->shift, (offset + run.size) >> page_->shift};
}

void Shadow::Check(Run run) {
  DCHECK(run.size != 0 && run.lane + ((run.size - 1) >> self_.lane_shift) < 1 << kLaneBits);
  while (run.size != 0 && !is_full_) {
    const auto size = std::min<uint32_t>(run.size, kPageBytes - run.address % kPageBytes);
    const Cells cells = Enter({run.address, size, run.lane, run.written});
    run.written == nullptr ? Read(cells) : Write(cells);
    if (run.written != nullptr) run.written += size;
    run = {run.address + size, run.size - size, run.lane + (size >> self_.lane_shift), run.written};
  }
}

std::span<Shadow::Stamp> Shadow::Made(std::vector<Stamp>& stamps) {
  if (!stamps.empty()) return stamps;
  stamps.resize(kPageBytes >> page_->shift);
  words_ += stamps.size();
  return stamps;
}

int Shadow::LaneAt(uint32_t cell) const {
  const uint32_t first = run_.address - page_->base;
  return static_cast<int>(run_.lane + (((cell << page_->shift) - first) >> self_.lane_shift));
}

void Shadow::Fill(std::span<Stamp> stamps, Cells cells, uint32_t list) const {
  const Stamp head = list << kLaneBits | run_.lane;
  const uint32_t first = (run_.address - page_->base) >> page_->shift;
  const uint32_t shift = page_->shift;
  const uint32_t lane_shift = self_.lane_shift;
  for (uint32_t cell = cells.begin; cell < cells.end; ++cell) {
    stamps[cell] = head + ((cell - first) << shift >> lane_shift);
  }
}

bool Shadow::Precedes(const Accessor& other) const {
  if (other.block == self_.block && other.slot == self_.slot) return true;
  // A bulk copy may belong to another block than the warp that starts it.
  if (other.block == view_->block) {
    if (other.slot == self_.warp) return true;
    if (!other.is_async() && other.time < view_->settled) return true;
  }
  return Covers(view_->strand.knowledge.ordered, other.block, other.slot, other.time);
}

bool Shadow::AreAtomicTogether(const Accessor& a, const Accessor& b) const {
  const uint32_t size = view_->cluster_size;
  Accessor::Reach distance = Accessor::kDevice;
  if (a.block / size == b.block / size) distance = Accessor::kCluster;
  if (a.block == b.block) distance = Accessor::kBlock;
  return std::min(a.reach, b.reach) >= distance;
}

// An atomic write precedes what follows an atomic read of its value, even with no fence.
bool Shadow::WasObserved(const Accessor& writer, uint32_t cell) const {
  if (page_->readers.empty()) return false;
  for (uint32_t at = page_->readers[cell] >> kLaneBits; at != 0; at = entries_[at].next) {
    const Accessor& reader = entries_[at];
    if (reader.time < writer.time && !reader.is_async()) break;
    if (AreAtomicTogether(reader, writer) && Precedes(reader)) return true;
  }
  return false;
}

uint32_t Shadow::RivalWriter(uint32_t list, uint32_t cell, bool reads) {
  if (list == harmless_writers_) return 0;
  uint32_t plain_rival = 0;
  bool holds_for_any_cell = true;
  for (uint32_t at = list; at != 0; at = entries_[at].next) {
    const Accessor& writer = entries_[at];
    if (std::min(self_.reach, writer.least_reach) == Accessor::kDevice) break;
    if (writer.reach != Accessor::kWeak) {
      if (AreAtomicTogether(writer, self_) || Precedes(writer)) continue;
      if (!WasObserved(writer, cell)) return at;
      holds_for_any_cell = false;
    } else if (!Precedes(writer)) {
      if (!reads) return at;
      if (plain_rival == 0) plain_rival = at;
    } else if (reads) {
      plain_rival = 0;  // The others have stored the same value.
      break;
    }
  }
  if (plain_rival == 0 && holds_for_any_cell) harmless_writers_ = list;
  return plain_rival;
}

uint32_t Shadow::RivalReader(uint32_t list) const {
  for (uint32_t at = list; at != 0; at = entries_[at].next) {
    const Accessor& reader = entries_[at];
    if (std::min(self_.reach, reader.least_reach) == Accessor::kDevice) break;
    // An atomic update is among the writers too, and is judged there.
    if (reader.mode == Mode::kAtomic) continue;
    if (!AreAtomicTogether(reader, self_) && !Precedes(reader)) return at;
  }
  return 0;
}

void Shadow::ReportReaders(uint32_t rival, Stamp stamp, uint32_t cell) {
  for (; rival != 0; rival = RivalReader(entries_[rival].next)) {
    Report(rival, stamp, cell);
    if (LoadingWarp(entries_[rival], self_) == UINT32_MAX) return;
  }
}

void Shadow::CheckReaders(Cells cells) {
  std::vector<Stamp>& readers = page_->readers;
  if (readers.empty()) return;
  ForEachStretch(readers, cells.begin, cells.end,
                 [&](uint32_t first, uint32_t last, uint32_t list) {
                   if (list == 0) return;
                   const uint32_t rival = list == harmless_readers_ ? 0 : RivalReader(list);
                   if (rival != 0) return ReportReaders(rival, readers[first], first);
                   harmless_readers_ = list;
                   if (self_.reach == Accessor::kWeak)
                     std::fill(&readers[first], readers.data() + last, 0);
                 });
}

Lack Shadow::LackBefore(const Accessor& other) const {
  const Knowledge& known = view_->strand.knowledge;
  const auto is_in = [&](const Clock& clock) {
    return Covers(clock, other.block, other.slot, other.time);
  };
  if (other.is_async()) return Lack::kWait;
  if (std::min(other.reach, self_.reach) != Accessor::kWeak) return Lack::kScope;
  for (const Scope scope : kScopes) {
    if (is_in(known.observed[scope])) return Lack::kAcquire;
  }
  if (is_in(known.offered)) return Lack::kScope;
  if (is_in(known.reached)) return Lack::kRelease;
  if (other.block == self_.block) return Lack::kBarrier;
  return other.has_passed_old_value || self_.has_passed_old_value ? Lack::kReset : Lack::kAnyOrder;
}

void Shadow::Report(uint32_t rival, Stamp stamp, uint32_t cell) {
  const Accessor& other = entries_[rival];
  if (const auto known = clashes.find(std::minmax(other.op, self_.op)); known != clashes.end()) {
    known->second.loading_warps |= LoadingWarp(other, self_);
    return;
  }
  const bool is_head = stamp >> kLaneBits == rival;
  Keep({{other, self_},
        {is_head ? static_cast<int>(stamp % (1 << kLaneBits)) : Clash::kAnyLane, LaneAt(cell)},
        page_->base + (cell << page_->shift),
        1U << page_->shift,
        LackBefore(other),
        LoadingWarp(other, self_)},
       clashes);
}

uint32_t Shadow::Link(Accessor head, uint32_t rest) {
  head.next = rest;
  head.least_reach = rest == 0 ? head.reach : std::min(head.reach, entries_[rest].least_reach);
  // A loop makes the same entry again and again.
  uint32_t& recent = recent_[head.op % recent_.size()];
  if (recent != 0 && entries_[recent] == head) return recent;
  entries_.push_back(head);
  words_ += kWordsOfAnEntry;
  return recent = entries_.size() - 1;
}

bool Shadow::HasSelf(uint32_t list, Time from) const {
  if (self_.is_async()) return false;
  for (uint32_t at = list; at != 0 && entries_[at].time >= from; at = entries_[at].next) {
    const Accessor& other = entries_[at];
    if (other.block == self_.block && other.slot == self_.slot && other.reach == self_.reach &&
        other.mode == self_.mode) {
      return true;
    }
  }
  return false;
}

// Returns `list` itself if an entry of the warp's since `from` already stands for the access.
uint32_t Shadow::WithSelf(uint32_t list, Time from, bool may_shorten) {
  if (list == extended_.first) return extended_.second;
  if (list == extended_.second || HasSelf(list, from)) return list;
  uint32_t rest = list;
  const auto stands_for = [&](const Accessor& other) {
    // A later access of narrow scope may be atomic with this one, and not with another block's.
    if (other.reach != Accessor::kWeak && other.block != self_.block) return false;
    if (other.is_witness) return false;
    return other.reach == self_.reach && other.mode == self_.mode && Precedes(other);
  };
  while (rest != 0 && stands_for(entries_[rest])) rest = entries_[rest].next;
  const auto is_foreign = [&](uint32_t at) {
    return entries_[at].block / view_->cluster_size != view_->cluster();
  };
  // The cluster of the entry that stays may run again, and then this one must stand for the rest.
  const bool is_weakest = self_.reach <= entries_[rest].least_reach;
  if (may_shorten && !blocks_meet_ && rest != 0 && is_foreign(rest) && is_weakest) {
    // Other clusters never precede this one, so the entry that races with most stands for them all.
    for (uint32_t at = rest; at != 0; at = entries_[at].next) {
      if (is_foreign(at) && entries_[at].reach <= entries_[rest].reach) rest = at;
    }
    if (entries_[rest].next != 0) rest = Link(entries_[rest], 0);
  }
  extended_ = {list, Link(self_, rest)};
  return extended_.second;
}

void Shadow::Read(Cells cells) {
  const auto [begin, end] = cells;
  Time from = view_->since();
  if (!page_->writers.empty()) {
    ForEachStretch(page_->writers, begin, end, [&](uint32_t cell, uint32_t, uint32_t list) {
      if (list == 0) return;
      if (self_.reach != Accessor::kWeak) {
        from = std::max(from, entries_[list].time);
        self_.is_witness |= !Precedes(entries_[list]) && !WasObserved(entries_[list], cell);
      }
      const uint32_t rival = RivalWriter(list, cell, /*reads=*/true);
      if (rival != 0) Report(rival, page_->writers[cell], cell);
    });
  }
  const std::span<Stamp> readers = Made(page_->readers);
  ForEachStretch(readers, begin, end, [&](uint32_t first, uint32_t last, uint32_t list) {
    const uint32_t longer = WithSelf(list, from, /*may_shorten=*/true);
    if (longer != list) Fill(readers, {first, last}, longer);
  });
}

void Shadow::Write(Cells all) {
  const uint32_t begin = all.begin;
  const std::span<Stamp> writers = Made(page_->writers);
  if (!page_->values) page_->values = std::make_unique_for_overwrite<std::byte[]>(kPageBytes);
  std::byte* const values = &page_->values[run_.address - page_->base];
  const auto store = [&](Cells cells, uint32_t list, bool repeats) {
    if (!repeats) CheckReaders(cells);
    if (!repeats && self_.reach == Accessor::kWeak) list = 0;
    const uint32_t longer = WithSelf(list, view_->since(), /*may_shorten=*/!repeats);
    if (longer != list) Fill(writers, cells, longer);
  };
  ForEachStretch(writers, begin, all.end, [&](uint32_t first, uint32_t last, uint32_t list) {
    const bool has_no_rival = list == 0 || RivalWriter(list, first, /*reads=*/false) == 0;
    if (has_no_rival) return store({first, last}, list, /*repeats=*/false);
    for (uint32_t cell = first; cell < last; ++cell) {
      const uint32_t rival = RivalWriter(list, cell, /*reads=*/false);
      const uint32_t at = (cell - begin) << page_->shift;
      const bool repeats = self_.mode == Mode::kWrite && entries_[list].mode == Mode::kWrite &&
                           entries_[rival].mode == Mode::kWrite &&
                           std::memcmp(values + at, run_.written + at, 1 << page_->shift) == 0;
      if (rival != 0 && !repeats) Report(rival, writers[cell], cell);
      store({cell, cell + 1}, list, repeats);
    }
  });
  std::memcpy(values, run_.written, run_.size);
}

// Drops the entries that no cell leads to, and the readers of pages that have none left.
// A list's tail is older than its head, and stays so.
void Shadow::Compact() {
  std::vector<uint32_t> moved(entries_.size());
  words_ = 0;
  for (auto& [base, page] : pages_) {
    const auto is_none = [](Stamp stamp) { return stamp >> kLaneBits == 0; };
    if (std::ranges::all_of(page.readers, is_none)) page.readers = std::vector<Stamp>();
    words_ += page.writers.size() + page.readers.size();
  }
  const auto for_each_stamp = [&](const auto& visit) {
    for (auto& [base, page] : pages_) {
      std::ranges::for_each(page.writers, visit);
      std::ranges::for_each(page.readers, visit);
    }
  };
  for_each_stamp([&](Stamp stamp) { moved[stamp >> kLaneBits] = 1; });
  for (size_t at = entries_.size(); at-- > 1;) moved[entries_[at].next] |= moved[at];
  uint32_t count = 1;
  moved[0] = 0;
  for (size_t at = 1; at < entries_.size(); ++at) {
    if (moved[at] == 0) continue;
    entries_[count] = entries_[at];
    entries_[count].next = moved[entries_[at].next];
    moved[at] = count++;
  }
  for_each_stamp([&](Stamp& stamp) {
    stamp = moved[stamp >> kLaneBits] << kLaneBits | stamp % (1 << kLaneBits);
  });
  entries_.resize(count);
  recent_ = {};
  is_full_ = count > kMostEntries;
  words_ += count * kWordsOfAnEntry;
  compact_at_ = words_ + std::clamp(words_ / 2, kFewWords, kMostEntries * kWordsOfAnEntry);
}

void Shadow::Compare(Shadow& other, geometry::Range bytes) {
  for (uint64_t base = bytes.begin; base < bytes.end; base += kPageBytes) {
    if (!pages_.contains(base) || !other.pages_.contains(base)) continue;
    ComparePage(pages_.at(base), other, other.pages_.at(base));
  }
}

void Shadow::ComparePage(Page& ours, Shadow& other, Page& theirs) {
  Refine(ours, theirs.shift);
  other.Refine(theirs, ours.shift);
  struct Use {
    const Accessor* by = nullptr;
    int lane = 0;
  };
  for (uint32_t cell = 0; cell < kPageBytes >> ours.shift; ++cell) {
    const auto use_of = [&](const Shadow& shadow, const std::vector<Stamp>& stamps) -> Use {
      if (stamps.empty() || stamps[cell] >> kLaneBits == 0) return {};
      return {&shadow.entries_[stamps[cell] >> kLaneBits],
              static_cast<int>(stamps[cell] % (1 << kLaneBits))};
    };
    const Use writes[] = {use_of(*this, ours.writers), use_of(other, theirs.writers)};
    const Use reads[] = {use_of(*this, ours.readers), use_of(other, theirs.readers)};
    const uint32_t offset = cell << ours.shift;
    const auto report = [&](Use a, Use b) {
      if (a.by == nullptr || b.by == nullptr) return;
      if (b.by->block < a.by->block) std::swap(a, b);
      Keep({{*a.by, *b.by}, {a.lane, b.lane}, ours.base + offset, 1U << ours.shift}, clashes);
    };
    const bool repeats =
        writes[0].by != nullptr && writes[1].by != nullptr &&
        std::memcmp(&ours.values[offset], &theirs.values[offset], 1 << ours.shift) == 0;
    if (repeats) continue;
    report(writes[0], writes[1]);
    report(reads[0], writes[1]);
    report(reads[1], writes[0]);
  }
}

}  // namespace racecheck::execute
