// What the strong writes of one launch publish, and what its strong reads learn from them.
//
// A write publishes what its warp has released to a scope that both sides include. An update passes
// on what the writes before it published. A read learns only as much as the oldest value would tell
// it that leads it the same way:
//
//   left by an earlier launch   flag = 1
//   the producer                data = 7; release flag = 2
//   the consumer                while (acquire flag == 0) {}  use(data)
//
// The consumer may read 2, but 1 would have ended its loop too, so it does not follow the producer.
//
// Nor does a wait for a counter learn what other additions could have taken the place of. If two
// blocks each add 1 and nothing orders them, a wait for 1 follows only what both of them publish.
//
// Flags take about as much room as the memory that the launch touches, at most. Beyond that, those
// that were used longest ago are forgotten.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ptx/execute/races/fates.h"
#include "ptx/execute/races/knowledge.h"

namespace racecheck::execute {

// One address of a strong load, store or atomic.
struct FlagAccess {
  // Whether its thread learns the value. One that leaves the value as it was is no write.
  bool reads() const { return kind.mode == AccessKind::Mode::kRead || kind.returns; }
  bool writes() const { return after != before; }
  bool is_update() const { return kind.mode == AccessKind::Mode::kAtomic; }
  // Whether it adds, to the same effect in any order. One that learns the sum follows the others.
  bool counts() const;

  const AccessKind& kind;
  uint64_t address = 0;
  uint32_t size = 0;
  uint64_t before = 0;
  uint64_t after = 0;
  bool is_in_waiting_loop = false;
  // Set if the value is only compared: whether another would compare alike.
  std::function<bool(uint64_t value)> leads_alike;
};

// Gives a warp what a flag has published to that scope, or keeps it for the warp's next fence.
inline void Learn(Knowledge& known, const AccessKind& kind, Scope scope, const Clock& published) {
  if (scope <= kind.scope) (kind.acquires ? known.ordered : known.observed[scope]).Join(published);
}

struct Publication {
  static constexpr std::array<Clock Publication::*, 4> Parts() {
    return {&Publication::to_all, &Publication::to_system, &Publication::offered,
            &Publication::reached};
  }
  void Join(const Publication& other) {
    for (const auto part : Parts()) (this->*part).Join(other.*part);
  }

  Clock to_all;     // That is, to all threads of the launch that can reach the flag.
  Clock to_system;  // A part of that.
  Clock offered;    // These two are as Knowledge has them.
  Clock reached;
};

class Flags {
 public:
  // `all` is the scope of the threads that can reach this memory.
  explicit Flags(Scope all) : all_(all) {}

  bool Has(uint64_t address) const { return flags_.contains(address); }
  // If so, a read learns less than it should.
  bool HasForgotten(uint64_t address) const;
  void Clear();
  // The launch has touched that many more.
  void Allow(size_t bytes) { room_ += bytes; }
  // Those blocks have ended.
  void End(uint32_t first_block, uint32_t count) { fates_.End(first_block, count, true); }
  // The time of the flag's last write if that counts, and otherwise 0.
  Time LastCountOf(uint64_t address) const;

  void Read(const Viewpoint& view, const FlagAccess& access);
  // `done` is all that precedes the write. The result lasts until the next.
  Publication& Write(const Viewpoint& view, const FlagAccess& access, const Clock& done, Time now);

 private:
  static constexpr size_t kFreeBytes = 32 << 20;
  static constexpr size_t kPageBytes = 1 << 12;

  struct Version {
    uint64_t value = 0;
    Epoch number = 0;  // Among its flag's. 0 unless a strong access of this launch wrote it.
    bool is_update = false;
    Publication published;
    uint32_t block = 0;
    uint8_t warp = 0;
    Epoch epoch = 0;
    // The rest is for one that counts.
    uint64_t weight = 0;  // The size of its addend.
    bool rises = false;
    uint32_t counts = 0;  // How many in a row have, in one direction.
    Epoch follows = 0;    // It had to come after all versions up to that number.
    Publication own;

    bool Precedes(const Version& later) const {
      return number <= later.follows || Covers(later.own.reached, block, warp, epoch);
    }
  };
  using Versions = std::span<const Version>;
  struct Flag {
    std::vector<Version> versions;  // The last few.
    // What its last value publishes only within a block or a cluster, by the first block of that.
    std::map<std::pair<Scope, uint32_t>, Clock> narrow;
    // What the last few warps have released to it. Their later strong writes publish that again.
    std::vector<std::pair<Agent, ByScope>> releases;
    size_t prune_narrow_at = 0;
    Time written_at = 0;
    uint64_t last_use = 0;
    size_t bytes = 0;  // An estimate.
  };

  // The index of the oldest that the access could have read to the same effect. It read the last.
  static size_t OldestAlike(Versions versions, const FlagAccess& access);
  // What a wait learns in any order of the counts after the first version, if it needs the counts
  // up to `enough`, or others in their place.
  static Publication PublishedInAnyOrder(Versions versions, size_t enough);
  static void NoteCount(Versions earlier, const FlagAccess& access, Version& count);
  void MakeRoom(std::vector<Version>& versions, bool counts);
  void PruneNarrow(Flag& flag) const;
  void Weigh(Flag& flag);
  void ForgetSome();

  const Scope all_;
  size_t extra_versions_ = 0;  // That counters keep.
  std::unordered_map<uint64_t, Flag> flags_;
  std::unordered_map<uint64_t, std::bitset<kPageBytes>> forgotten_;  // By page.
  Epoch forgotten_number_ = 0;  // The highest of their versions'.
  Fates fates_;
  uint64_t uses_ = 0;
  size_t bytes_ = 0;
  size_t room_ = kFreeBytes;
};

}  // namespace racecheck::execute
