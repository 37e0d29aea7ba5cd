#include "ptx/execute/races/flags.h"

#include <algorithm>

namespace racecheck::execute {
namespace {

constexpr size_t kMostVersions = 16;
constexpr size_t kMostCounts = 1 << 10;
constexpr size_t kMostExtraVersions = 1 << 13;
// How many counts before a wait's bound, and after it, are tried in each other's places.
constexpr size_t kMostRivals = 128;
constexpr size_t kBytesOfANode = 96;
// A clock shares all but about a path of its nodes with those that it was joined from.
constexpr size_t kNodesOfAPath = 16;

std::pair<Scope, uint32_t> GroupOf(const Viewpoint& view, Scope scope) {
  return {scope, scope == Scope::kBlock ? view.block : view.cluster() * view.cluster_size};
}

// In Knowledge::reached, its epoch is the number of the flag's latest version that has been seen.
Agent AgentOfFlag(uint64_t address) { return Agent{1} << 61 | address; }

int64_t AddendOf(const FlagAccess& access) {
  const int unused_bits = 64 - 8 * access.size;
  return static_cast<int64_t>((access.after - access.before) << unused_bits) >> unused_bits;
}

}  // namespace

bool FlagAccess::counts() const {
  using enum ptx::Modifier;
  if (!is_update() || kind.returns || size != kind.element_bytes || size > 8) return false;
  const bool may_only_rise = kind.operation == kInc || kind.operation == kOr;
  return kind.operation == kAdd || (may_only_rise && AddendOf(*this) > 0);
}

Time Flags::LastCountOf(uint64_t address) const {
  const auto found = flags_.find(address);
  if (found == flags_.end()) return 0;
  const Flag& flag = found->second;
  return flag.versions.back().counts != 0 ? flag.written_at : 0;
}

bool Flags::HasForgotten(uint64_t address) const {
  const auto page = forgotten_.find(address / kPageBytes);
  return page != forgotten_.end() && page->second[address % kPageBytes];
}

void Flags::Clear() {
  if (flags_.empty()) return;
  flags_.clear();
  forgotten_.clear();
  extra_versions_ = 0;
  bytes_ = 0;
}

size_t Flags::OldestAlike(Versions versions, const FlagAccess& access) {
  size_t oldest = versions.size() - 1;
  if (!access.leads_alike) return oldest;
  // Most polls come before a counter has reached its bound, and then all of its counts are alike.
  const size_t start = oldest - std::min<size_t>(oldest, versions.back().counts);
  if (start + 1 < oldest && access.leads_alike(versions[start].value)) oldest = start;
  while (oldest > 0 && access.leads_alike(versions[oldest - 1].value)) --oldest;
  return oldest;
}

Publication Flags::PublishedInAnyOrder(Versions versions, size_t enough) {
  // A count brings what those do that it must follow.
  std::vector<Publication> brought(versions.size());
  uint64_t spare = 0;
  for (size_t i = 1; i < versions.size(); ++i) {
    brought[i] = versions[i].own;
    for (size_t earlier = i - 1; earlier > 0; --earlier) {
      if (!versions[earlier].Precedes(versions[i])) continue;
      brought[i].Join(brought[earlier]);
      if (versions[earlier].follows >= versions[earlier - 1].number)
        break;  // It has brought the rest.
    }
    if (i > enough) spare += versions[i].weight;
  }
  Publication sure = versions.front().published;
  std::vector<std::pair<Epoch, uint64_t>> weights;
  for (const auto part : Publication::Parts()) {
    const Clock& seen = versions[enough].published.*part;
    seen.ForEachFrom(0, [&](Agent agent) {
      Epoch epoch = seen.Of(agent);
      if (epoch == (sure.*part).Of(agent)) return;
      weights.clear();
      for (size_t i = 1; i < versions.size(); ++i) {
        const Epoch until = (brought[i].*part).Of(agent);
        if (until != 0) weights.emplace_back(until, versions[i].weight);
      }
      // Phases adds agents for the writes themselves, which no count has brought.
      if (weights.empty()) return (sure.*part).Raise(agent, epoch);
      std::ranges::sort(weights, std::greater<>());
      // The wait needs one of the counts that bring an access if they outweigh what it can spare.
      uint64_t weight = 0;
      const auto needed = std::ranges::find_if(weights, [&](const auto& count) {
        weight += count.second;
        return weight > spare;
      });
      if (needed == weights.end()) return;
      epoch = std::min(epoch, needed->first);
      (sure.*part).Raise(agent, epoch);
    });
  }
  return sure;
}

void Flags::Read(const Viewpoint& view, const FlagAccess& access) {
  Knowledge& known = view.strand.knowledge;
  if (access.leads_alike) known.has_passed_old_value = true;
  const auto found = flags_.find(access.address);
  if (found == flags_.end()) return;
  Flag& flag = found->second;
  flag.last_use = ++uses_;
  const Version& last = flag.versions.back();
  // Another launch may have continued a chain of updates. Any other value is a new start.
  const bool is_current = last.value == access.before;
  if (!is_current && !last.is_update) return;
  // A read never gives an older value than one that it comes after.
  const Agent agent = AgentOfFlag(access.address);
  const auto unseen =
      std::ranges::upper_bound(flag.versions, known.reached.Of(agent), {}, &Version::number);
  const Versions versions(unseen - (unseen != flag.versions.begin()), flag.versions.end());
  const size_t oldest = is_current ? OldestAlike(versions, access) : versions.size() - 1;
  if (versions[oldest].number == 0) return;

  Publication published = versions[oldest].published;
  size_t first = oldest;  // All up to this one have come.
  const size_t start = versions.size() - 1 - std::min<size_t>(versions.size() - 1, last.counts);
  const Versions later =
      versions.subspan(oldest + 1).first(std::min(kMostRivals, versions.size() - oldest - 1));
  const auto may_come_first = [&](const Version& count) {
    return count.follows < versions[oldest].number;
  };
  if (start < oldest && std::ranges::any_of(later, may_come_first)) {
    first = std::max(start, oldest - std::min(oldest, kMostRivals));
    published =
        PublishedInAnyOrder({&versions[first], later.data() + later.size()}, oldest - first);
  }
  if (last.counts != 0 && start < oldest) known.counted.Join(last.published.reached);
  known.has_passed_old_value = false;
  known.reached.Join(published.reached);
  known.reached.Raise(agent, versions[first].number);
  known.offered.Join(published.offered);
  Learn(known, access.kind, all_, published.to_all);
  for (const Scope scope : {Scope::kBlock, Scope::kCluster}) {
    const auto narrow = flag.narrow.find(GroupOf(view, scope));
    if (narrow != flag.narrow.end()) Learn(known, access.kind, scope, narrow->second);
  }
}

void Flags::NoteCount(Versions earlier, const FlagAccess& access, Version& count) {
  const Version& last = earlier.back();
  const auto addend = static_cast<uint64_t>(AddendOf(access));
  count.rises = AddendOf(access) > 0;
  count.weight = count.rises ? addend : -addend;
  count.counts = (count.rises == last.rises ? last.counts : 0) + 1;
  count.follows = count.own.reached.Of(AgentOfFlag(access.address));
  if (last.counts != 0 && last.Precedes(count))
    count.follows = std::max(count.follows, last.follows);
  auto next = std::ranges::upper_bound(earlier, count.follows, {}, &Version::number);
  for (; next != earlier.end() && next->Precedes(count); ++next) count.follows = next->number;
}

void Flags::MakeRoom(std::vector<Version>& versions, bool counts) {
  if (versions.size() < kMostVersions) return;
  if (counts && versions.size() < kMostCounts && extra_versions_ < kMostExtraVersions) {
    ++extra_versions_;
    return;
  }
  // Several go at once, so that a long list is seldom moved.
  const size_t count = std::max<size_t>((versions.size() - kMostVersions) / 4, 1);
  versions.erase(versions.begin(), versions.begin() + count);
  extra_versions_ -= count - 1;
}

void Flags::PruneNarrow(Flag& flag) const {
  if (flag.narrow.size() <= flag.prune_narrow_at) return;
  std::erase_if(flag.narrow,
                [&](const auto& group) { return fates_.Of(group.first.second) != Fate::kOpen; });
  flag.prune_narrow_at = 2 * flag.narrow.size();
}

void Flags::Weigh(Flag& flag) {
  const Publication& last = flag.versions.back().published;
  const size_t nodes = last.reached.size() + last.to_all.size();
  const size_t own_nodes = std::min(nodes, 2 * kNodesOfAPath) * (flag.versions.size() - 1);
  // Shared nodes count only when they are so many that they matter. That is when blocks differ.
  const size_t shared_nodes = nodes * kBytesOfANode > room_ / 2 ? 2 * nodes : 0;
  bytes_ -= flag.bytes;
  flag.bytes = 2 * sizeof(Flag) + flag.versions.capacity() * sizeof(Version) +
               (own_nodes + shared_nodes + flag.narrow.size()) * kBytesOfANode;
  bytes_ += flag.bytes;
}

void Flags::ForgetSome() {
  std::vector<std::pair<uint64_t, uint64_t>> by_age;
  by_age.reserve(flags_.size());
  for (const auto& [address, flag] : flags_) by_age.emplace_back(flag.last_use, address);
  std::ranges::sort(by_age);
  for (const auto& [last_use, address] : by_age) {
    if (bytes_ <= room_ / 4 * 3) return;
    const Flag flag = std::move(flags_.extract(address).mapped());
    bytes_ -= flag.bytes;
    forgotten_[address / kPageBytes].set(address % kPageBytes);
    forgotten_number_ = std::max(forgotten_number_, flag.versions.back().number);
  }
}

Publication& Flags::Write(const Viewpoint& view, const FlagAccess& access, const Clock& done,
                          Time now) {
  if (bytes_ > room_) ForgetSome();
  const Knowledge& known = view.strand.knowledge;
  Flag& flag = flags_[access.address];
  std::vector<Version>& versions = flag.versions;
  const Agent self = AgentOf(view.block, view.warp);
  const bool is_forgotten = HasForgotten(access.address);
  const Epoch before_first = is_forgotten ? forgotten_number_ : 0;
  const Epoch number = 1 + (versions.empty() ? before_first : versions.back().number);
  // A store passes on nothing of the writes before it.
  if (is_forgotten && !access.is_update()) {
    forgotten_[access.address / kPageBytes].reset(access.address % kPageBytes);
  }
  flag.written_at = now;
  flag.last_use = ++uses_;
  Version next = {access.after, number, access.is_update()};
  next.epoch = view.epoch() - 1;
  next.block = view.block;
  next.warp = view.warp;
  if (access.is_update() && !versions.empty()) next.published = versions.back().published;
  if (!access.is_update()) flag.narrow.clear();
  if (versions.empty() || versions.back().value != access.before) versions = {{access.before}};
  MakeRoom(versions, access.counts());

  auto own = std::ranges::find(flag.releases, self, &std::pair<Agent, ByScope>::first);
  if (access.kind.releases && own == flag.releases.end()) {
    if (flag.releases.size() == kMostVersions) flag.releases.erase(flag.releases.begin());
    own = flag.releases.insert(flag.releases.end(), {self, {}});
  }
  for (const Scope scope : kScopes) {
    if (access.kind.releases && scope <= access.kind.scope) own->second[scope] = done;
  }
  const auto released_to = [&](Scope scope) -> Clock {
    if (scope > access.kind.scope) return {};
    if (access.kind.releases) return done;
    Clock released = known.fenced[scope];
    if (own != flag.releases.end()) released.Join(own->second[scope]);
    return released;
  };
  Publication brought = {released_to(all_), released_to(Scope::kSystem), released_to(Scope::kBlock),
                         done};
  brought.reached.Join(known.reached);
  // Mostly one fence has made both, and then they can share their nodes.
  const bool are_alike =
      next.published.offered == next.published.to_all && brought.offered == brought.to_all;
  next.published.Join(brought);
  if (are_alike) next.published.offered = next.published.to_all;
  if (access.counts()) {
    next.own = std::move(brought);
    NoteCount(versions, access, next);
  }
  PruneNarrow(flag);
  for (const Scope scope : {Scope::kBlock, Scope::kCluster}) {
    if (scope >= all_ || released_to(scope).empty()) continue;
    flag.narrow[GroupOf(view, scope)].Join(released_to(scope));
  }
  versions.push_back(std::move(next));
  Weigh(flag);
  return versions.back().published;
}

}  // namespace racecheck::execute
