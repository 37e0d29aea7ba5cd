// The earlier accesses of a launch that a new one could race with.
//
// Each cell of memory has a list of its writers and one of its readers. Lists never change, and
// share their tails, so the cells that a warp touches mostly have one list and get one new
// entry:
//
//   access            the readers of the cells   its writers
//   warp 0 writes                                 w0
//   barrier
//   warp 1 reads      r1                          w0            w0 precedes it
//   warp 2 reads      r2, r1                      w0            r1 does not precede it, and stays
//   warp 1 writes     r2, r1                      w1            r2 does not precede it: a race
//
// A plain write replaces the writers, unless it repeats the value of one that it does not follow.
// Then both stay, and a reader needs to follow only one. The repeat must still follow what came
// before the value changed, which the head of the list keeps as its past.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "ptx/execute/races/clash.h"
#include "ptx/execute/races/shadow/ledger.h"
#include "ptx/execute/races/shadow/overlap.h"

namespace racecheck::execute {

class Shadow {
 public:
  // Its first byte is that of `lane`.
  struct Run {
    uint64_t address = 0;
    uint32_t size = 0;
    uint32_t lane = 0;
    const std::byte* written = nullptr;  // Null for a read.
  };

  // If `blocks_meet`, one cluster's accesses may come to precede another's.
  explicit Shadow(bool blocks_meet) : blocks_meet_(blocks_meet) {}

  // The accesses that follow are by `self`, until the next call. `view` must last as long.
  void Begin(const Viewpoint& view, const Accessor& self);
  void Check(Run run);

  // Those blocks have ended. Unless they `have_published`, no access can come to follow theirs.
  void End(uint32_t first_block, uint32_t count, bool have_published) {
    ledger_.End(first_block, count, have_published);
  }
  // Forgets the accesses, and keeps the clashes.
  void Clear() { ledger_.Clear(); }
  // For whole pages in which another host thread has run clusters that do not meet these.
  void Compare(Shadow& other, geometry::Range bytes) {
    CompareLedgers(ledger_, other.ledger_, bytes, clashes);
  }
  // Some order has been lost, so what seems to race from now on may not.
  void Doubt() { is_in_doubt_ = true; }

  // It has run out of room, or could not tell whether two accesses race.
  bool may_hide_races() const { return ledger_.is_full() || has_undecided_pairs_; }
  // Whether it has taken more room than its accesses warrant, as one of `count` that share a
  // launch.
  bool IsWasteful(uint32_t count) const;

  Clashes clashes;

 private:
  void Read(Cells cells);
  void Write(Cells all);
  // For cells with one list of writers. It `repeats` the value of one that it does not follow.
  void Store(Cells cells, uint32_t list, bool repeats);
  // Whether the store changes any of their bytes. If so, it notes which.
  bool NoteChanges(Cells cells, bool was_written);
  void CheckPast(uint32_t list, uint32_t cell);
  Cells Enter(const Run& run);
  int LaneAt(uint32_t cell) const;
  void Fill(std::span<Stamp> stamps, Cells cells, uint32_t list) const;

  // A group does if all of its members are known to.
  bool Precedes(const Accessor& other) const;
  // A member that does not precede the access.
  std::optional<Accessor> RivalIn(const Accessor& group) const;
  bool AreAtomicTogether(const Accessor& a, const Accessor& b) const;
  bool WasObserved(const Accessor& writer, uint32_t cell) const;
  // Whether only the order that a group has lost could tell that.
  bool MayHaveBeenObserved(const Accessor& writer, uint32_t cell) const;
  // These give an entry of the list that races with the access, or 0.
  uint32_t RivalWriter(uint32_t list, uint32_t cell, bool reads);
  uint32_t RivalReader(uint32_t list) const;
  // A plain write stands for the readers that it follows, so it drops them.
  void CheckReaders(Cells cells);
  // Whether the rival certainly does not precede the access. If not, it notes that.
  bool Confirm(const Accessor& rival, uint32_t cell);
  void Report(uint32_t rival, Stamp stamp, uint32_t cell);
  // A load may turn out to be unused, so it does not stand for the rivals after it in its list.
  void ReportReaders(uint32_t rival, Stamp stamp, uint32_t cell);
  Lack LackBefore(const Accessor& other) const;

  bool HasSelf(uint32_t list, Time from) const;
  uint32_t WithSelf(uint32_t list, Time from, bool may_shorten);

  const bool blocks_meet_;
  Ledger ledger_;
  uint64_t accessed_bytes_ = 0;
  bool is_in_doubt_ = false;
  bool has_undecided_pairs_ = false;

  // Of the current access.
  const Viewpoint* view_ = nullptr;
  Accessor self_;
  Page* page_ = nullptr;
  Run run_;
  uint32_t harmless_writers_ = 0;
  uint32_t harmless_readers_ = 0;
  std::pair<uint32_t, uint32_t> extended_;  // A list, and what it became.
};

}  // namespace racecheck::execute
