// Explains the steps that the scheduler still holds at the end: which of them are the root of a
// deadlock, and what each queue was left waiting for. Linear in their number.
#pragma once

#include <string>
#include <vector>

#include "checker/job/catalog.h"
#include "checker/schedule/scheduler.h"

namespace racecheck::checker {

struct StuckQueue {
  OpInfo op;  // Its first stuck op.
  std::string waits_for;
};

// Ops that wait for ever, or calls that do not match.
struct Hang {
  SiteId first_site{};
  SiteId last_site{};
  std::vector<OpInfo> ops;  // The first few.
  std::string subject;
  std::vector<std::string> details;
};

// A cycle is always a deadlock. A missing signal or partner is one only if the trace is complete.
std::vector<Hang> FindDeadlocks(const Scheduler& scheduler, const Catalog& catalog,
                                bool trace_is_complete);

// Leaves out queues that wait only for their issuer to get further.
std::vector<StuckQueue> StuckQueues(const Scheduler& scheduler, const Catalog& catalog);

}  // namespace racecheck::checker
