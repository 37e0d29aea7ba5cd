#include "checker/schedule/standing_waits.h"

#include <algorithm>
#include <utility>

namespace racecheck::checker {
namespace {

bool PlainlyFollows(const Node& later, const Node& earlier) {
  return later.done() && earlier.done() && earlier.point.stamp.slotted() &&
         later.point.Reached(earlier.point.stamp);
}

}  // namespace

StandingWaits::StandingWaits(std::span<const StandingWait> waits)
    : waits_(waits), sources_(waits.size()), counts_(waits.size()) {
  for (size_t i = 0; i < waits.size(); ++i) {
    for (const SiteId site : {waits[i].from.site, waits[i].to.site}) {
      by_site_.Grown(site).push_back(i);
    }
  }
}

void StandingWaits::Wait(SiteOnQueue at, std::vector<Dependency>& dependencies) {
  for (const size_t i : by_site_[at.site]) {
    if (waits_[i].to != at || std::exchange(sources_[i].is_awaited, true)) continue;
    Node& source = *sources_[i].node;
    const auto follows = [&](const Dependency& d) { return PlainlyFollows(*d.node, source); };
    if (std::ranges::any_of(dependencies, follows)) continue;
    dependencies.push_back({&source, Via::kAfter});
    ++counts_[i];
  }
}

void StandingWaits::Pass(SiteOnQueue at, const Shared<Node>& finish) {
  for (const size_t i : by_site_[at.site]) {
    if (waits_[i].from == at) sources_[i] = {finish, false};
  }
}

void StandingWaits::WaitInPlace(SiteOnQueue at, Order& order) {
  for (const size_t i : by_site_[at.site]) {
    if (waits_[i].to != at || std::exchange(sources_[i].is_awaited, true)) continue;
    const Point& source = sources_[i].node->point;
    if (source.stamp.slotted() && order.current().Reached(source.stamp)) continue;
    order.Follow(source);
    ++counts_[i];
  }
}

void StandingWaits::PassInPlace(SiteOnQueue at, const Node& finish, Scheduler& scheduler) {
  for (const size_t i : by_site_[at.site]) {
    if (waits_[i].from != at) continue;
    scheduler.Copy(finish, sources_[i].node);
    sources_[i].is_awaited = false;
  }
}

}  // namespace racecheck::checker
