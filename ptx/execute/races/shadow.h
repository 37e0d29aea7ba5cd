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
//
// Scattered accesses would need a list for each byte. If those take too much room, the lists of the
// blocks that nothing can come to follow are blurred into one for each op.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ptx/execute/races/knowledge.h"
#include "ptx/execute/races/page.h"

namespace racecheck::execute {

// An entry of a list.
struct Accessor {
  // How far away another access may be, and yet be atomic with it. kVolatile is that of a volatile
  // store and of a load of volatile data. It is as kDevice, but those two race with each other.
  enum Reach : uint8_t { kWeak, kBlock, kCluster, kVolatile, kDevice };
  static constexpr uint32_t kAnyBlock = UINT32_MAX;  // Of a blurred entry.

  bool operator==(const Accessor&) const = default;
  bool is_async() const { return slot > kSlotOfAllWarps; }

  Time time = 0;
  uint32_t block = 0;
  uint32_t op = 0;  // In Program::ops.
  uint32_t next = 0;
  uint32_t past =
      0;  // Of a store: the list of its cell's readers before it, or else of its writers.
  uint16_t slot = 0;
  uint8_t warp = 0;
  AccessKind::Mode mode = AccessKind::Mode::kRead;
  Reach reach = kWeak;
  Reach least_reach = kWeak;  // In the list from here on.
  bool has_passed_old_value : 1 = false;
  bool is_witness : 1 =
      false;                   // A strong read that is all that orders a write before what follows.
  bool is_repeat : 1 = false;  // A store of the value that the next one has stored.
  uint8_t lane_shift = 31;  // If its lanes' bytes follow each other, each has 2^lane_shift of them.
};
static_assert(sizeof(Accessor) == 32);

// What would have ordered two accesses.
enum class Lack : uint8_t {
  kAnyOrder,
  kBarrier,
  kWait,
  kAcquire,
  kRelease,
  kScope,
  kReset,
  kCount,
  kLife
};

struct Clash {
  static constexpr int kAnyLane = -1;

  std::array<Accessor, 2> sides;
  std::array<int, 2> lanes;
  uint64_t address = 0;
  uint32_t size = 0;
  Lack lack = Lack::kAnyOrder;
  // A bit for each warp whose plain load has so raced within its block. All, for any other race.
  uint32_t loading_warps = UINT32_MAX;
};

inline constexpr size_t kMostClashes = 64;

// The first for each pair of ops.
using Clashes = std::map<std::pair<uint32_t, uint32_t>, Clash>;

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
  explicit Shadow(bool blocks_meet);

  // The accesses that follow are by `self`, until the next call. `view` must last as long.
  void Begin(const Viewpoint& view, const Accessor& self);
  void Check(Run run);

  // Those blocks have ended, and no access can come to follow theirs.
  void Dismiss(uint32_t first_block, uint32_t count);
  // Forgets the accesses, and keeps the clashes.
  void Clear();
  // For whole pages in which another host thread has run clusters that do not meet these.
  void Compare(Shadow& other, geometry::Range bytes);

  // It has run out of room, and looks at no more accesses.
  bool is_full() const { return is_full_; }
  // Whether it has taken more room than its accesses warrant, as one of `count` that share a
  // launch.
  bool IsWasteful(uint32_t count) const;

  Clashes clashes;

 private:
  void Refine(Page& page, uint32_t shift);
  void Read(Cells cells);
  void Write(Cells all);
  // For cells with one list of writers. It `repeats` the value of one that it does not follow.
  void Store(Cells cells, uint32_t list, bool repeats);
  // Whether the store changes any of their bytes. If so, it notes which.
  bool NoteChanges(Cells cells, bool was_written);
  void CheckPast(uint32_t list, uint32_t cell);
  void ComparePage(Page& ours, Shadow& other, Page& theirs);
  Cells Enter(const Run& run);
  std::span<Stamp> Made(std::vector<Stamp>& stamps);
  int LaneAt(uint32_t cell) const;
  void Fill(std::span<Stamp> stamps, Cells cells, uint32_t list) const;

  bool Precedes(const Accessor& other) const;
  bool AreAtomicTogether(const Accessor& a, const Accessor& b) const;
  bool WasObserved(const Accessor& writer, uint32_t cell) const;
  // These give an entry of the list that races with the access, or 0.
  uint32_t RivalWriter(uint32_t list, uint32_t cell, bool reads);
  uint32_t RivalReader(uint32_t list) const;
  // A plain write stands for the readers that it follows, so it drops them.
  void CheckReaders(Cells cells);
  void Report(uint32_t rival, Stamp stamp, uint32_t cell);
  // A load may turn out to be unused, so it does not stand for the rivals after it in its list.
  void ReportReaders(uint32_t rival, Stamp stamp, uint32_t cell);
  Lack LackBefore(const Accessor& other) const;

  uint32_t Link(Accessor head, uint32_t rest);
  bool HasSelf(uint32_t list, Time from) const;
  uint32_t WithSelf(uint32_t list, Time from, bool may_shorten);
  void Compact();
  Stamp Blurred(Stamp stamp);
  void Blur(Page& page);

  const bool blocks_meet_;
  std::unordered_map<uint64_t, Page> pages_;
  std::array<Page*, 64> recent_pages_ = {};
  std::vector<Accessor> entries_;  // The first stands for the empty list.
  std::array<uint32_t, 64> recent_ = {};
  size_t words_ =
      0;  // Of entries and cells: as many as there were last time, and those made since.
  size_t compact_at_;
  bool is_full_ = false;
  bool is_lean_ = false;  // It blurs and packs.
  uint64_t accessed_bytes_ = 0;
  std::vector<bool> is_dismissed_;  // By block.
  std::vector<uint32_t> blurred_;   // Entries.
  Page::Stamps spare_;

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
