// Explains the steps that the scheduler still holds at the end: which of them are the root of a
// deadlock, and what each queue was left waiting for. Linear in their number.
#pragma once

#include <string>
#include <vector>

#include "checker/job/catalog.h"
#include "checker/job/finding.h"
#include "checker/schedule/scheduler.h"

namespace racecheck::checker {

struct StuckQueue {
  OpInfo op;  // Its first stuck op.
  std::string waits_for;
};

// A cycle is always a deadlock. A missing signal or partner is one only if the trace is complete.
void ReportDeadlocks(const Scheduler& scheduler, const Catalog& catalog, bool trace_is_complete,
                     Findings& findings);

// Leaves out queues that wait only for their issuer to get further.
std::vector<StuckQueue> StuckQueues(const Scheduler& scheduler, const Catalog& catalog);

}  // namespace racecheck::checker
