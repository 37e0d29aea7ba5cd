#include "ptx/execute/races/shadow.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/dcheck.h"

namespace racecheck::execute {
namespace {

using Mode = AccessKind::Mode;

constexpr uint32_t kLaneBits = 5;
constexpr size_t kWordsOfAnEntry = sizeof(Accessor) / sizeof(uint32_t);
constexpr size_t kFewWords = 1 << 20;
constexpr size_t kMostEntries = 1 << 24;
// What lists may take beyond the size of their pages, before they are blurred.
constexpr size_t kFreeBytes = 16 << 20;
constexpr uint32_t kLargestShiftToPack = 2;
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

// Whether one is a volatile store, and the other a load of volatile data.
bool AreVolatileData(const Accessor& a, const Accessor& b) {
  return a.reach == Accessor::kVolatile && b.reach == Accessor::kVolatile && a.mode != b.mode;
}

// Whether the access is atomic with all of the list from that entry on, wherever they are.
bool IsAtomicWithAll(const Accessor& access, const Accessor& list) {
  if (std::min(access.reach, list.least_reach) < Accessor::kVolatile) return false;
  const bool are_all_writes = access.mode != Mode::kRead && list.mode == Mode::kWrite;
  return std::max(access.reach, list.least_reach) == Accessor::kDevice || are_all_writes;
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
  blurred_.clear();
  for (auto& [base, page] : pages_) {
    page.Unpack();
    page.stamps.writers.clear();
    page.stamps.readers.clear();
    page.shift = Page::kLargestShift;
  }
}

void Shadow::Refine(Page& page, uint32_t shift) {
  if (shift >= page.shift) return;
  words_ -= page.words();
  page.Unpack();
  const uint32_t steps = std::exchange(page.shift, shift) - shift;
  for (std::vector<Stamp>* stamps : {&page.stamps.writers, &page.stamps.readers}) {
    const size_t count = stamps->size();
    stamps->resize(count << steps);
    for (size_t cell = count; cell-- > 0;) {
      const Stamp whole = (*stamps)[cell];
      const uint32_t lane_shift = entries_[whole >> kLaneBits].lane_shift;
      for (uint32_t part = 0; part < 1U << steps; ++part) {
        (*stamps)[(cell << steps) + part] = whole + (part << shift >> lane_shift);
      }
    }
  }
  words_ += page.words();
}

void Shadow::Begin(const Viewpoint& view, const Accessor& self) {
  if (words_ > compact_at_) Compact();
  view_ = &view;
  self_ = self;
  harmless_writers_ = harmless_readers_ = 0;
  extended_ = {kNoList, kNoList};
}

Cells Shadow::Enter(const Run& run) {
  run_ = run;
  const uint32_t offset = run.address % Page::kBytes;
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
    const auto size = std::min<uint32_t>(run.size, Page::kBytes - run.address % Page::kBytes);
    const Cells cells = Enter({run.address, size, run.lane, run.written});
    const bool is_packed = page_->is_packed();
    if (is_packed) {
      words_ -= page_->words();
      page_->Open(cells, spare_);
    }
    run.written == nullptr ? Read(cells) : Write(cells);
    if (is_packed) {
      page_->Close(cells, spare_, [&](Stamp stamp) { return Blurred(stamp); });
      words_ += page_->words();
    }
    accessed_bytes_ += size;
    if (run.written != nullptr) run.written += size;
    run = {run.address + size, run.size - size, run.lane + (size >> self_.lane_shift), run.written};
  }
}

std::span<Stamp> Shadow::Made(std::vector<Stamp>& stamps) {
  if (!stamps.empty()) return stamps;
  stamps.resize(Page::kBytes >> page_->shift);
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
  const Knowledge& known = view_->strand.knowledge;
  if (Covers(known.ordered, other.block, other.slot, other.time)) return true;
  if (!AreVolatileData(other, self_)) return false;
  // No cache keeps such a load's value, so only the store needs a fence.
  return other.mode == Mode::kRead ? Covers(known.reached, other.block, other.slot, other.time)
                                   : known.HasObserved(other.block, other.slot, other.time);
}

bool Shadow::AreAtomicTogether(const Accessor& a, const Accessor& b) const {
  if (AreVolatileData(a, b)) return false;
  const uint32_t size = view_->cluster_size;
  Accessor::Reach distance = Accessor::kVolatile;
  if (a.block / size == b.block / size) distance = Accessor::kCluster;
  if (a.block == b.block) distance = Accessor::kBlock;
  return std::min(a.reach, b.reach) >= distance;
}

// An atomic write precedes what follows an atomic read of its value, even with no fence.
bool Shadow::WasObserved(const Accessor& writer, uint32_t cell) const {
  if (page_->stamps.readers.empty()) return false;
  for (uint32_t at = page_->stamps.readers[cell] >> kLaneBits; at != 0; at = entries_[at].next) {
    const Accessor& reader = entries_[at];
    if (reader.time < writer.time && !reader.is_async()) break;
    const bool are_strong = AreAtomicTogether(reader, writer) || AreVolatileData(reader, writer);
    if (are_strong && Precedes(reader)) return true;
  }
  return false;
}

uint32_t Shadow::RivalWriter(uint32_t list, uint32_t cell, bool reads) {
  if (list == harmless_writers_) return 0;
  uint32_t plain_rival = 0;
  bool holds_for_any_cell = true;
  // Of volatile stores that have repeated one value, a read need follow only one.
  uint32_t repeat = 0;
  bool follows_a_repeat = false;
  for (uint32_t at = list; at != 0; at = entries_[at].next) {
    const Accessor& writer = entries_[at];
    if (IsAtomicWithAll(self_, writer)) break;
    if (writer.reach != Accessor::kWeak) {
      const bool is_harmless =
          follows_a_repeat || AreAtomicTogether(writer, self_) || Precedes(writer);
      holds_for_any_cell &= is_harmless;
      const bool goes_on = reads && writer.is_repeat && writer.next != 0;
      if (is_harmless || WasObserved(writer, cell)) {
        repeat = 0;
        follows_a_repeat = goes_on;
        continue;
      }
      if (repeat == 0) repeat = at;
      if (!goes_on) return repeat;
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
    if (IsAtomicWithAll(self_, reader)) break;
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
  std::vector<Stamp>& readers = page_->stamps.readers;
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
  if (std::min(other.reach, self_.reach) != Accessor::kWeak && !AreVolatileData(other, self_)) {
    return Lack::kScope;
  }
  if (known.HasObserved(other.block, other.slot, other.time)) return Lack::kAcquire;
  if (is_in(known.offered)) return Lack::kScope;
  if (is_in(known.reached)) return Lack::kRelease;
  if (is_in(known.counted)) return Lack::kCount;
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
        other.mode == self_.mode && other.past == self_.past) {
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
  if (!page_->stamps.writers.empty()) {
    ForEachStretch(page_->stamps.writers, begin, end, [&](uint32_t cell, uint32_t, uint32_t list) {
      if (list == 0) return;
      if (self_.reach != Accessor::kWeak) {
        from = std::max(from, entries_[list].time);
        const Accessor& writer = entries_[list];
        self_.is_witness |=
            (AreVolatileData(writer, self_) || !Precedes(writer)) && !WasObserved(writer, cell);
      }
      const uint32_t rival = RivalWriter(list, cell, /*reads=*/true);
      if (rival != 0) Report(rival, page_->stamps.writers[cell], cell);
    });
  }
  const std::span<Stamp> readers = Made(page_->stamps.readers);
  ForEachStretch(readers, begin, end, [&](uint32_t first, uint32_t last, uint32_t list) {
    const uint32_t longer = WithSelf(list, from, /*may_shorten=*/true);
    if (longer != list) Fill(readers, {first, last}, longer);
  });
}

bool Shadow::NoteChanges(Cells cells, bool was_written) {
  const uint32_t begin = cells.begin << page_->shift;
  const uint32_t size = (cells.end - cells.begin) << page_->shift;
  const std::byte* const before = &page_->values[begin];
  const std::byte* const after = run_.written + (begin - (run_.address - page_->base));
  uint32_t same = 0;
  for (uint32_t i = 0; was_written && i < size; ++i) same += before[i] == after[i];
  if (same == size) return false;
  if (same != 0 && !page_->unchanged) page_->unchanged = std::make_unique<Page::Marks>();
  if (!page_->unchanged) return true;
  for (uint32_t i = 0; i < size; ++i) {
    (*page_->unchanged)[begin + i] = same != 0 && before[i] == after[i];
  }
  return true;
}

void Shadow::CheckPast(uint32_t list, uint32_t cell) {
  if (!page_->HasChanged(cell)) return;
  for (uint32_t at = entries_[list].past; at != 0; at = entries_[at].next) {
    const Accessor& other = entries_[at];
    const bool is_strong_write = other.reach != Accessor::kWeak && other.mode != Mode::kRead;
    if (!AreAtomicTogether(other, self_) && !Precedes(other) &&
        !(is_strong_write && WasObserved(other, cell))) {
      return Report(at, 0, cell);
    }
    // Those before it may have stored this very value.
    if (is_strong_write) return;
  }
}

void Shadow::Store(Cells cells, uint32_t list, bool repeats) {
  const auto add = [&](Cells part, uint32_t past) {
    if (self_.past != past || self_.is_repeat != repeats) extended_ = {kNoList, kNoList};
    self_.past = past;
    self_.is_repeat = repeats;
    const uint32_t rest = !repeats && self_.reach == Accessor::kWeak ? 0 : list;
    const uint32_t longer = WithSelf(rest, view_->since(), /*may_shorten=*/!repeats);
    if (longer != rest) Fill(page_->stamps.writers, part, longer);
  };
  if (self_.mode != Mode::kWrite) {
    add(cells, 0);
  } else if (repeats || !NoteChanges(cells, list != 0)) {
    add(cells, entries_[list].past);
  } else if (page_->stamps.readers.empty()) {
    add(cells, list);
  } else {
    ForEachStretch(page_->stamps.readers, cells.begin, cells.end,
                   [&](uint32_t first, uint32_t last, uint32_t readers) {
                     // A strong store leaves the readers, which may therefore be the older.
                     add({first, last}, readers > list ? readers : list);
                   });
  }
  if (!repeats) CheckReaders(cells);
}

void Shadow::Write(Cells all) {
  const uint32_t begin = all.begin;
  const std::span<Stamp> writers = Made(page_->stamps.writers);
  if (!page_->values) page_->values = std::make_unique_for_overwrite<std::byte[]>(Page::kBytes);
  std::byte* const values = &page_->values[run_.address - page_->base];
  ForEachStretch(writers, begin, all.end, [&](uint32_t first, uint32_t last, uint32_t list) {
    const bool has_no_rival = list == 0 || RivalWriter(list, first, /*reads=*/false) == 0;
    const Accessor& head = entries_[list];
    const bool may_repeat = self_.reach == Accessor::kVolatile &&
                            head.reach == Accessor::kVolatile &&
                            (head.is_repeat || !Precedes(head));
    if (has_no_rival && !may_repeat) return Store({first, last}, list, /*repeats=*/false);
    for (uint32_t cell = first; cell < last; ++cell) {
      const uint32_t rival = RivalWriter(list, cell, /*reads=*/false);
      const uint32_t at = (cell - begin) << page_->shift;
      const bool repeats = self_.mode == Mode::kWrite && entries_[list].mode == Mode::kWrite &&
                           (rival == 0 ? may_repeat : entries_[rival].mode == Mode::kWrite) &&
                           std::memcmp(values + at, run_.written + at, 1 << page_->shift) == 0;
      if (rival != 0 && !repeats) Report(rival, writers[cell], cell);
      if (repeats) CheckPast(list, cell);
      Store({cell, cell + 1}, list, repeats);
    }
  });
  std::memcpy(values, run_.written, run_.size);
}

void Shadow::Dismiss(uint32_t first_block, uint32_t count) {
  if (first_block + count > is_dismissed_.size()) is_dismissed_.resize(2 * (first_block + count));
  std::fill_n(is_dismissed_.begin() + first_block, count, true);
}

bool Shadow::IsWasteful(uint32_t count) const {
  const uint64_t bytes = words_ * sizeof(Stamp) + pages_.size() * Page::kBytes;
  return bytes > kFreeBytes / count + 4 * accessed_bytes_;
}

// Whatever races with one entry of such a list races with its head.
Stamp Shadow::Blurred(Stamp stamp) {
  const auto is_over = [&](uint32_t list) {
    for (uint32_t at = list; at != 0; at = entries_[at].next) {
      const uint32_t block = entries_[at].block;
      const bool has_ended =
          block == Accessor::kAnyBlock || (block < is_dismissed_.size() && is_dismissed_[block]);
      if (!has_ended || entries_[at].reach != Accessor::kWeak) return false;
    }
    return true;
  };
  const auto blur = [&](uint32_t list, uint32_t past) -> uint32_t {
    if (list == 0) return 0;
    const Accessor& head = entries_[list];
    const Accessor blurred = {.block = Accessor::kAnyBlock,
                              .op = head.op,
                              .past = past,
                              .mode = head.mode,
                              .has_passed_old_value = head.has_passed_old_value};
    const auto found =
        std::ranges::find(blurred_, blurred, [&](uint32_t at) { return entries_[at]; });
    if (found != blurred_.end()) return *found;
    entries_.push_back(blurred);
    words_ += kWordsOfAnEntry;
    return blurred_.emplace_back(entries_.size() - 1);
  };
  const uint32_t list = stamp >> kLaneBits;
  const uint32_t past = entries_[list].past;
  if (list == 0 || !is_over(list) || !is_over(past)) return stamp;
  return blur(list, blur(past, 0)) << kLaneBits;
}

void Shadow::Blur(Page& page) {
  if (page.is_packed()) return page.Thin([&](Stamp stamp) { return Blurred(stamp); });
  for (std::vector<Stamp>* stamps : {&page.stamps.writers, &page.stamps.readers}) {
    for (Stamp& stamp : *stamps) stamp = Blurred(stamp);
  }
  if (page.shift <= kLargestShiftToPack) page.Pack();
}

// Drops the entries that no cell leads to. A list's tail and its past are older than its head, and
// stay so.
void Shadow::Compact() {
  // An entry is needed for its past only if it is some cell's, and not merely in a past itself.
  enum : uint32_t { kIsInAPast = 1, kIsOfACell = 2 };
  is_lean_ |= words_ * sizeof(Stamp) > kFreeBytes + pages_.size() * Page::kBytes;
  for (auto& [base, page] : pages_) {
    if (is_lean_) Blur(page);
    const auto is_none = [](Stamp stamp) { return stamp >> kLaneBits == 0; };
    if (std::ranges::all_of(page.stamps.readers, is_none))
      page.stamps.readers = std::vector<Stamp>();
  }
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
  for_each_stamp([&](Stamp stamp) { moved[stamp >> kLaneBits] = kIsOfACell; });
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
  for_each_stamp([&](Stamp& stamp) {
    stamp = moved[stamp >> kLaneBits] << kLaneBits | stamp % (1 << kLaneBits);
  });
  entries_.resize(count);
  recent_ = {};
  blurred_.clear();
  is_full_ = count > kMostEntries;
  words_ = count * kWordsOfAnEntry;
  for (const auto& [base, page] : pages_) words_ += page.words();
  compact_at_ =
      words_ + std::clamp(words_ / (is_lean_ ? 4 : 2), kFewWords, kMostEntries * kWordsOfAnEntry);
}

void Shadow::Compare(Shadow& other, geometry::Range bytes) {
  for (uint64_t base = bytes.begin; base < bytes.end; base += Page::kBytes) {
    if (!pages_.contains(base) || !other.pages_.contains(base)) continue;
    ComparePage(pages_.at(base), other, other.pages_.at(base));
  }
}

void Shadow::ComparePage(Page& ours, Shadow& other, Page& theirs) {
  Refine(ours, theirs.shift);
  other.Refine(theirs, ours.shift);
  struct Use {
    const Accessor* by = nullptr;
    int lane = Clash::kAnyLane;
  };
  for (uint32_t cell = 0; cell < ours.cell_count(); ++cell) {
    const auto use_of = [&](const Shadow& shadow, Stamp stamp) -> Use {
      if (stamp >> kLaneBits == 0) return {};
      return {&shadow.entries_[stamp >> kLaneBits], static_cast<int>(stamp % (1 << kLaneBits))};
    };
    const auto past_of = [&](const Shadow& shadow, const Page& page, Use write) -> Use {
      if (write.by->past == 0 || !page.HasChanged(cell)) return {};
      return {&shadow.entries_[write.by->past]};
    };
    const Use writes[] = {use_of(*this, ours.At(cell).writers),
                          use_of(other, theirs.At(cell).writers)};
    const uint32_t offset = cell << ours.shift;
    const auto report = [&](Use a, Use b) {
      if (a.by == nullptr || b.by == nullptr) return;
      if (b.by->block < a.by->block) std::swap(a, b);
      Keep({{*a.by, *b.by}, {a.lane, b.lane}, ours.base + offset, 1U << ours.shift}, clashes);
    };
    const bool repeats =
        writes[0].by != nullptr && writes[1].by != nullptr &&
        std::memcmp(&ours.values[offset], &theirs.values[offset], 1 << ours.shift) == 0;
    if (repeats) {
      report(past_of(*this, ours, writes[0]), writes[1]);
      report(past_of(other, theirs, writes[1]), writes[0]);
      continue;
    }
    report(writes[0], writes[1]);
    report(use_of(*this, ours.At(cell).readers), writes[1]);
    report(use_of(other, theirs.At(cell).readers), writes[0]);
  }
}

}  // namespace racecheck::execute
