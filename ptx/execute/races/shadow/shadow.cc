#include "ptx/execute/races/shadow/shadow.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/dcheck.h"

namespace racecheck::execute {
namespace {

using Mode = AccessKind::Mode;

constexpr uint32_t kNoList = UINT32_MAX;

// Calls visit(begin, end, list) for each stretch of cells that have one list.
template <typename Visit>
void ForEachStretch(std::span<const uint32_t> stamps, uint32_t begin, uint32_t end,
                    const Visit& visit) {
  uint32_t differences = 0;
  for (uint32_t cell = begin; cell < end; ++cell) differences |= stamps[cell] ^ stamps[begin];
  if (ListOf(differences) == 0) return visit(begin, end, ListOf(stamps[begin]));
  while (begin < end) {
    const uint32_t list = ListOf(stamps[begin]);
    uint32_t next = begin + 1;
    while (next < end && ListOf(stamps[next]) == list) ++next;
    visit(std::exchange(begin, next), next, list);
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

void Shadow::Begin(const Viewpoint& view, const Accessor& self) {
  ledger_.MakeRoom();
  view_ = &view;
  self_ = self;
  harmless_writers_ = harmless_readers_ = 0;
  extended_ = {kNoList, kNoList};
}

Cells Shadow::Enter(const Run& run) {
  run_ = run;
  const uint32_t offset = run.address % Page::kBytes;
  page_ = &ledger_.PageAt(run.address - offset);
  const uint32_t shift = std::countr_zero(offset | run.size);
  if (shift < page_->shift) ledger_.Refine(*page_, shift);
  return {offset >> page_->shift, (offset + run.size) >> page_->shift};
}

void Shadow::Check(Run run) {
  DCHECK(run.size != 0 && run.lane + ((run.size - 1) >> self_.lane_shift) < 1 << kBitsOfALane);
  while (run.size != 0 && !ledger_.is_full()) {
    const auto size = std::min<uint32_t>(run.size, Page::kBytes - run.address % Page::kBytes);
    const Cells cells = Enter({run.address, size, run.lane, run.written});
    const bool is_packed = page_->is_packed();
    if (is_packed) ledger_.Open(*page_, cells);
    run.written == nullptr ? Read(cells) : Write(cells);
    if (is_packed) ledger_.Close(*page_, cells);
    accessed_bytes_ += size;
    if (run.written != nullptr) run.written += size;
    run = {run.address + size, run.size - size, run.lane + (size >> self_.lane_shift), run.written};
  }
}

int Shadow::LaneAt(uint32_t cell) const {
  const uint32_t first = run_.address - page_->base;
  return static_cast<int>(run_.lane + (((cell << page_->shift) - first) >> self_.lane_shift));
}

void Shadow::Fill(std::span<Stamp> stamps, Cells cells, uint32_t list) const {
  const Stamp head = StampOf(list, run_.lane);
  const uint32_t first = (run_.address - page_->base) >> page_->shift;
  const uint32_t shift = page_->shift;
  const uint32_t lane_shift = self_.lane_shift;
  for (uint32_t cell = cells.begin; cell < cells.end; ++cell) {
    stamps[cell] = head + ((cell - first) << shift >> lane_shift);
  }
}

std::optional<Accessor> Shadow::RivalIn(const Accessor& group) const {
  DCHECK(group.is_group && !group.is_vague);
  return ledger_.groups().Find(group, [&](const Accessor& member) { return !Precedes(member); });
}

bool Shadow::Precedes(const Accessor& other) const {
  if (other.is_group) [[unlikely]]
    return !other.is_vague && !RivalIn(other);
  if (other.block == self_.block && other.slot == self_.slot) return true;
  // A bulk copy may belong to another block than the warp that starts it.
  if (other.block == view_->block) {
    if (other.slot == self_.warp) return true;
    if (!other.is_async() && other.time < view_->settled) return true;
  }
  const Knowledge& known = view_->strand.knowledge;
  if (other.IsIn(known.ordered)) return true;
  if (!AreVolatileData(other, self_)) return false;
  // No cache keeps such a load's value, so only the store needs a fence.
  return other.mode == Mode::kRead ? other.IsIn(known.reached)
                                   : known.HasObserved(other.block, other.slot, other.epoch);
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
  for (uint32_t at = ListOf(page_->stamps.readers[cell]); at != 0; at = ledger_[at].next) {
    const Accessor& reader = ledger_[at];
    if (reader.time < writer.time && !reader.is_async()) break;
    if (reader.is_group) continue;
    const bool are_strong = AreAtomicTogether(reader, writer) || AreVolatileData(reader, writer);
    if (are_strong && Precedes(reader)) return true;
  }
  return false;
}

bool Shadow::MayHaveBeenObserved(const Accessor& writer, uint32_t cell) const {
  if (writer.reach == Accessor::kWeak || writer.mode == Mode::kRead) return false;
  if (page_->stamps.readers.empty()) return false;
  // A group and a repeat stand for older writes too.
  const Time earliest = writer.is_group || writer.is_repeat ? 0 : writer.time;
  for (uint32_t at = ListOf(page_->stamps.readers[cell]); at != 0; at = ledger_[at].next) {
    const Accessor& reader = ledger_[at];
    if (reader.reach == Accessor::kWeak) continue;
    if (reader.time < earliest && !reader.is_async()) break;
    if (reader.is_group || (writer.is_group && Precedes(reader))) return true;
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
  for (uint32_t at = list; at != 0; at = ledger_[at].next) {
    const Accessor& writer = ledger_[at];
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
  for (uint32_t at = list; at != 0; at = ledger_[at].next) {
    const Accessor& reader = ledger_[at];
    if (IsAtomicWithAll(self_, reader)) break;
    // An atomic update is among the writers too, and is judged there.
    if (reader.mode == Mode::kAtomic) continue;
    if (!AreAtomicTogether(reader, self_) && !Precedes(reader)) return at;
  }
  return 0;
}

void Shadow::ReportReaders(uint32_t rival, Stamp stamp, uint32_t cell) {
  for (; rival != 0; rival = RivalReader(ledger_[rival].next)) {
    Report(rival, stamp, cell);
    if (LoadingWarp(ledger_[rival], self_) == UINT32_MAX) return;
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
  if (other.is_async()) return Lack::kWait;
  if (std::min(other.reach, self_.reach) != Accessor::kWeak && !AreVolatileData(other, self_)) {
    return Lack::kScope;
  }
  if (known.HasObserved(other.block, other.slot, other.epoch)) return Lack::kAcquire;
  if (other.IsIn(known.offered)) return Lack::kScope;
  if (other.IsIn(known.reached)) return Lack::kRelease;
  if (other.IsIn(known.counted)) return Lack::kCount;
  if (other.block == self_.block) return Lack::kBarrier;
  return other.has_passed_old_value || self_.has_passed_old_value ? Lack::kReset : Lack::kAnyOrder;
}

bool Shadow::Confirm(const Accessor& rival, uint32_t cell) {
  const bool may_follow = !view_->strand.knowledge.reached.empty() &&
                          (rival.is_vague || MayHaveBeenObserved(rival, cell));
  if (!may_follow && !is_in_doubt_) return true;
  has_undecided_pairs_ = true;
  return false;
}

void Shadow::Report(uint32_t rival, Stamp stamp, uint32_t cell) {
  Accessor other = ledger_[rival];
  if (!Confirm(other, cell)) return;
  if (other.is_group && !other.is_vague) other = RivalIn(other).value();
  if (const auto known = clashes.find(std::minmax(other.op, self_.op)); known != clashes.end()) {
    known->second.loading_warps |= LoadingWarp(other, self_);
    return;
  }
  const bool is_head = ListOf(stamp) == rival;
  Keep({{other, self_},
        {is_head ? FirstLaneOf(stamp) : Clash::kAnyLane, LaneAt(cell)},
        page_->base + (cell << page_->shift),
        1U << page_->shift,
        LackBefore(other),
        LoadingWarp(other, self_)},
       clashes);
}

bool Shadow::HasSelf(uint32_t list, Time from) const {
  if (self_.is_async()) return false;
  for (uint32_t at = list; at != 0 && ledger_[at].time >= from; at = ledger_[at].next) {
    const Accessor& other = ledger_[at];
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
    if (other.is_witness || other.is_group) return false;
    return other.reach == self_.reach && other.mode == self_.mode && Precedes(other);
  };
  while (rest != 0 && stands_for(ledger_[rest])) rest = ledger_[rest].next;
  const auto is_foreign = [&](uint32_t at) {
    return ledger_[at].block / view_->cluster_size != view_->cluster();
  };
  // The cluster of the entry that stays may run again, and then this one must stand for the rest.
  const bool is_weakest = self_.reach <= ledger_[rest].least_reach;
  if (may_shorten && !blocks_meet_ && rest != 0 && is_foreign(rest) && is_weakest) {
    // Other clusters never precede this one, so the entry that races with most stands for them all.
    for (uint32_t at = rest; at != 0; at = ledger_[at].next) {
      if (is_foreign(at) && ledger_[at].reach <= ledger_[rest].reach) rest = at;
    }
    if (ledger_[rest].next != 0) rest = ledger_.Link(ledger_[rest], 0);
  }
  extended_ = {list, ledger_.Link(self_, rest)};
  return extended_.second;
}

void Shadow::Read(Cells cells) {
  const auto [begin, end] = cells;
  Time from = view_->since();
  if (!page_->stamps.writers.empty()) {
    ForEachStretch(page_->stamps.writers, begin, end, [&](uint32_t cell, uint32_t, uint32_t list) {
      if (list == 0) return;
      if (self_.reach != Accessor::kWeak) {
        from = std::max(from, ledger_[list].time);
        const Accessor& writer = ledger_[list];
        self_.is_witness |=
            (AreVolatileData(writer, self_) || !Precedes(writer)) && !WasObserved(writer, cell);
      }
      const uint32_t rival = RivalWriter(list, cell, /*reads=*/true);
      if (rival != 0) Report(rival, page_->stamps.writers[cell], cell);
    });
  }
  const std::span<Stamp> readers = ledger_.Made(*page_, page_->stamps.readers);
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
  bool is_in_order = true;  // From a group on, it is unknown where to stop.
  for (uint32_t at = ledger_[list].past; at != 0; at = ledger_[at].next) {
    const Accessor& other = ledger_[at];
    is_in_order &= !other.is_group;
    const bool is_strong_write = other.reach != Accessor::kWeak && other.mode != Mode::kRead;
    if (!AreAtomicTogether(other, self_) && !Precedes(other) &&
        !(is_strong_write && WasObserved(other, cell))) {
      if (is_in_order) return Report(at, 0, cell);
      has_undecided_pairs_ = true;
      return;
    }
    // Those before it may have stored this very value.
    if (is_strong_write && !other.is_group) return;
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
    add(cells, ledger_[list].past);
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
  const std::span<Stamp> writers = ledger_.Made(*page_, page_->stamps.writers);
  if (!page_->values) page_->values = std::make_unique_for_overwrite<std::byte[]>(Page::kBytes);
  std::byte* const values = &page_->values[run_.address - page_->base];
  ForEachStretch(writers, begin, all.end, [&](uint32_t first, uint32_t last, uint32_t list) {
    const bool has_no_rival = list == 0 || RivalWriter(list, first, /*reads=*/false) == 0;
    const Accessor& head = ledger_[list];
    const bool may_repeat = self_.reach == Accessor::kVolatile &&
                            head.reach == Accessor::kVolatile &&
                            (head.is_repeat || !Precedes(head));
    if (has_no_rival && !may_repeat) return Store({first, last}, list, /*repeats=*/false);
    for (uint32_t cell = first; cell < last; ++cell) {
      const uint32_t rival = RivalWriter(list, cell, /*reads=*/false);
      const uint32_t at = (cell - begin) << page_->shift;
      const bool repeats = self_.mode == Mode::kWrite && ledger_[list].mode == Mode::kWrite &&
                           (rival == 0 ? may_repeat : ledger_[rival].mode == Mode::kWrite) &&
                           std::memcmp(values + at, run_.written + at, 1 << page_->shift) == 0;
      if (rival != 0 && !repeats) Report(rival, writers[cell], cell);
      // If it does follow that store, it has now been given the wrong past.
      if (rival != 0 && repeats && !Confirm(ledger_[rival], cell)) Doubt();
      // Without the group's order, the nearest rival may be an update, which nothing repeats.
      has_undecided_pairs_ |= repeats && ledger_[rival].is_group;
      if (repeats) CheckPast(list, cell);
      Store({cell, cell + 1}, list, repeats);
    }
  });
  std::memcpy(values, run_.written, run_.size);
}

bool Shadow::IsWasteful(uint32_t count) const {
  return ledger_.bytes() > Ledger::kFreeBytes / count + 4 * accessed_bytes_;
}

}  // namespace racecheck::execute
