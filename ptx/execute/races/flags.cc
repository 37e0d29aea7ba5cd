#include "ptx/execute/races/flags.h"

namespace racecheck::execute {
namespace {

constexpr size_t kMostVersions = 16;

std::pair<Scope, uint32_t> GroupOf(const Viewpoint& view, Scope scope) {
  return {scope, scope == Scope::kBlock ? view.block : view.cluster()};
}

}  // namespace

void Flags::Read(const Viewpoint& view, const FlagAccess& access) const {
  Knowledge& known = view.strand.knowledge;
  if (access.leads_alike) known.has_passed_old_value = true;
  const auto found = flags_.find(access.address);
  if (found == flags_.end()) return;
  const Flag& flag = found->second;
  // Another launch may have continued a chain of updates. Any other value is a new start.
  const bool is_current = flag.versions.back().value == access.before;
  if (!is_current && !flag.versions.back().is_update) return;
  const Version& version =
      is_current ? flag.versions[OldestAlike(flag.versions, access)] : flag.versions.back();
  if (!version.is_own) return;
  known.has_passed_old_value = false;
  known.reached.Join(version.published.reached);
  known.offered.Join(version.published.offered);
  Learn(known, access.kind, all_, version.published.to_all);
  for (const Scope scope : {Scope::kBlock, Scope::kCluster}) {
    const auto narrow = flag.narrow.find(GroupOf(view, scope));
    if (narrow != flag.narrow.end()) Learn(known, access.kind, scope, narrow->second);
  }
}

Publication& Flags::Write(const Viewpoint& view, const FlagAccess& access, const Clock& done) {
  const Knowledge& known = view.strand.knowledge;
  Flag& flag = flags_[access.address];
  std::vector<Version>& versions = flag.versions;
  Version next = {access.after, /*is_own=*/true, access.is_update()};
  if (access.is_update() && !versions.empty()) next.published = versions.back().published;
  if (!access.is_update()) flag.narrow.clear();
  if (versions.empty() || versions.back().value != access.before) versions = {{access.before}};
  if (versions.size() == kMostVersions) versions.erase(versions.begin());

  const Agent self = AgentOf(view.block, view.warp);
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
  Publication& published = next.published;
  published.to_all.Join(released_to(all_));
  published.to_system.Join(released_to(Scope::kSystem));
  published.offered.Join(released_to(Scope::kBlock));
  published.reached.Join(done);
  published.reached.Join(known.reached);
  for (const Scope scope : {Scope::kBlock, Scope::kCluster}) {
    if (scope >= all_ || released_to(scope).empty()) continue;
    flag.narrow[GroupOf(view, scope)].Join(released_to(scope));
  }
  return versions.emplace_back(std::move(next)).published;
}

}  // namespace racecheck::execute
