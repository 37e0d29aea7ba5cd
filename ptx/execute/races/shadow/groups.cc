#include "ptx/execute/races/shadow/groups.h"

#include <algorithm>
#include <utility>

#include "common/dcheck.h"

namespace racecheck::execute {
namespace {

// Most races and most witnesses are with a list's newest entries, so those stay as they are.
constexpr size_t kNewestKept = 8;
constexpr size_t kMostBytes = 4 << 20;

// The place of a plain store or a repeat in its list tells which of them a read must follow.
bool MayJoinAGroup(const Accessor& entry, const Fates& fates) {
  if (entry.is_group) return true;
  const bool is_plain_store =
      entry.reach == Accessor::kWeak && entry.mode != AccessKind::Mode::kRead;
  if (is_plain_store || entry.is_repeat || entry.is_async()) return false;
  return fates.Of(entry.block) != Fate::kOpen;
}

bool AreAlike(const Accessor& a, const Accessor& b) {
  return a.op == b.op && a.mode == b.mode && a.reach == b.reach &&
         a.has_passed_old_value == b.has_passed_old_value;
}

// Those that must stay as they are, mostly since more than one list leads to them.
std::vector<bool> FindPinned(const Pages& pages, std::span<const Accessor> entries,
                             const Fates& fates) {
  std::vector<bool> is_pinned(entries.size());
  const auto pin = [&](Stamp stamp) {
    is_pinned[ListOf(stamp)] = true;
    is_pinned[entries[ListOf(stamp)].past] = true;
  };
  for (const auto& [base, page] : pages) {
    std::ranges::for_each(page.stamps.writers, pin);
    std::ranges::for_each(page.stamps.readers, pin);
    for (const auto& [writers, readers] : page.palette) {
      pin(writers);
      pin(readers);
    }
  }
  std::vector<bool> is_a_tail(entries.size());
  for (size_t at = 1; at < entries.size(); ++at) {
    const Accessor& entry = entries[at];
    if (is_a_tail[entry.next] || entry.is_repeat) is_pinned[entry.next] = true;
    is_a_tail[entry.next] = true;
    if (!MayJoinAGroup(entry, fates)) is_pinned[at] = true;
  }
  return is_pinned;
}

Groups::Run RunOf(const Accessor& entry) {
  DCHECK(entry.slot == entry.warp);
  return {entry.epoch, entry.warp, entry.block, entry.block + 1};
}

// Returns whether the second run touches the first, which then covers both.
bool Extend(Groups::Run& run, const Groups::Run& other) {
  if (run.epoch != other.epoch || run.warp != other.warp) return false;
  if (other.first_block > run.end_block || run.first_block > other.end_block) return false;
  run.first_block = std::min(run.first_block, other.first_block);
  run.end_block = std::max(run.end_block, other.end_block);
  return true;
}

void Add(const Groups::Run& run, Groups::Members& members) {
  if (members.empty() || !Extend(members.back(), run)) members.push_back(run);
}

}  // namespace

void Groups::Absorb(Accessor& group, const Accessor& other) {
  if (!group.is_group) {
    members_.push_back({RunOf(group)});
    group.epoch = members_.size() - 1;
    group.block = Accessor::kAnyBlock;
    group.past = 0;
    group.is_group = true;
  }
  group.time = std::max(group.time, other.time);
  group.is_vague |= other.is_vague;
  if (group.is_vague) return;
  if (!other.is_group) return Add(RunOf(other), members_[group.epoch]);
  DCHECK(other.epoch != group.epoch);
  for (const Run& run : members_[other.epoch]) Add(run, members_[group.epoch]);
}

void Groups::Tidy(std::span<Accessor> entries) {
  std::vector<Members> kept;
  size_t bytes = 0;
  for (Accessor& entry : entries) {
    if (!entry.is_group || entry.is_vague) continue;
    Members& members = members_[entry.epoch];
    std::ranges::sort(members);
    Members merged;
    for (const Run& run : members) Add(run, merged);
    // NOLINTNEXTLINE(bugprone-sizeof-container): the vector itself takes room too.
    const size_t needed = sizeof merged + merged.capacity() * sizeof(Run);
    entry.is_vague = bytes + needed > kMostBytes;
    if (entry.is_vague) continue;
    bytes += needed;
    entry.epoch = kept.size();
    kept.push_back(std::move(merged));
  }
  members_ = std::move(kept);
}

bool Groups::Gather(const Pages& pages, std::span<Accessor> entries, const Fates& fates,
                    size_t longest) {
  DCHECK(kNewestKept <= longest && longest < UINT16_MAX);
  std::vector<uint16_t> lengths(entries.size());  // 0 once the entry has been visited.
  bool has_long_lists = false;
  for (size_t at = 1; at < entries.size(); ++at) {
    lengths[at] = std::min<size_t>(lengths[entries[at].next], longest) + 1;
    has_long_lists |= lengths[at] > longest;
  }
  if (!has_long_lists) return false;
  // A list may have been copied with its group, and the two may now grow apart.
  Tidy(entries);
  const std::vector<bool> is_pinned = FindPinned(pages, entries, fates);
  bool has_shortened = false;
  std::vector<uint32_t> leaders;  // The newest entry of each kind since the last pinned one.
  for (size_t head = entries.size(); head-- > 1;) {
    if (lengths[head] <= longest) continue;
    leaders.clear();
    uint32_t previous = 0;
    size_t depth = 0;
    for (uint32_t at = head; std::exchange(lengths[at], 0) != 0; at = entries[previous].next) {
      const auto is_alike = [&](uint32_t other) { return AreAlike(entries[other], entries[at]); };
      if (depth++ < kNewestKept || is_pinned[at]) {
        leaders.clear();
        previous = at;
      } else if (const auto leader = std::ranges::find_if(leaders, is_alike);
                 leader == leaders.end()) {
        leaders.push_back(at);
        previous = at;
      } else {
        Absorb(entries[*leader], entries[at]);
        entries[previous].next = std::exchange(entries[at], {}).next;
        has_shortened = true;
      }
    }
  }
  // Only the past of a head is ever used, and that is pinned.
  for (Accessor& entry : entries) {
    if (!is_pinned[entry.past]) entry.past = 0;
  }
  Tidy(entries);
  return has_shortened;
}

}  // namespace racecheck::execute
