// use-after-free and use-before-alloc. Each buffer keeps its latest uses by accessor, which its
// alloc and its free are checked against whenever they turn up.
#pragma once

#include <vector>

#include "checker/order/order.h"
#include "checker/rules/finding.h"

namespace racecheck::checker {

// Either the use or the boundary, an alloc or a free, is the order's current op.
struct LifetimeFault {
  FindingKey key() const { return {kind, accessor.site, boundary_site}; }

  Kind kind = Kind::kUseAfterFree;
  const Buffer* buffer = nullptr;
  Accessor accessor;
  Stamp use;
  SiteId boundary_site{};
  Stamp boundary;
};

// At least one fault for each pair of sites. Changes nothing, so it may be asked again.
std::vector<LifetimeFault> FindLifetimeFaults(const Task& task, Order& order);
void RecordLifetimes(const Task& task, Order& order);

void PrefetchLifetime(const MemoryAccess& access);

// Finds, reports and records.
void CheckLifetimes(const Task& task, Order& order, Findings& findings);

}  // namespace racecheck::checker
