// Shortens the lists that each block adds to, such as those of a counter.
//
// The older entries that ended blocks have made by one op become one entry, a group. It keeps its
// members as runs of blocks, so it still tells whether each precedes an access. It has only the
// time of the latest, so it does not tell which write a read has observed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ptx/execute/races/fates.h"
#include "ptx/execute/races/shadow/page.h"

namespace racecheck::execute {

class Groups {
 public:
  // Blocks in a row, in each of which that warp has made the access in that epoch.
  struct Run {
    auto operator<=>(const Run&) const = default;

    Epoch epoch = 0;
    uint8_t warp = 0;
    uint32_t first_block = 0;
    uint32_t end_block = 0;
  };
  using Members = std::vector<Run>;

  // For lists with more than `longest` entries. Each entry must be in use, and keeps its index.
  // Returns whether some are now unused.
  bool Gather(const Pages& pages, std::span<Accessor> entries, const Fates& fates, size_t longest);

  // The entry of a member that `wanted` accepts. The group must not be vague.
  template <typename Wanted>
  std::optional<Accessor> Find(const Accessor& group, const Wanted& wanted) const {
    Accessor member = group;
    member.is_group = false;
    for (const Run& run : members_[group.epoch]) {
      member.epoch = run.epoch;
      member.slot = member.warp = run.warp;
      for (member.block = run.first_block; member.block < run.end_block; ++member.block) {
        if (wanted(member)) return member;
      }
    }
    return std::nullopt;
  }

 private:
  // `group` may still be a single access.
  void Absorb(Accessor& group, const Accessor& other);
  // Merges runs and drops unused members. Groups that find no room become vague.
  void Tidy(std::span<Accessor> entries);

  std::vector<Members> members_;
};

}  // namespace racecheck::execute
