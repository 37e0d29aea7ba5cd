// Findings that have one cause, and what tells them apart.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "checker/report/report.pb.h"

namespace racecheck::report {

// The op of a race that copies, fills or is the host's own, if the other op is none of these.
// Otherwise null. Traces do not mark such ops, so this goes by their names.
const Op* CopyOf(const Finding& finding);

// Sets `same_cause_as` and `summary.causes`, and moves each finding behind the one that it names.
// Findings have one cause if one fix removes them, or if they have no fix and one hazard or place.
void GroupByCause(Report& report);

// The finding to show whole, and then the others.
using Cause = std::vector<const Finding*>;
std::vector<Cause> CausesOf(const Report& report);

// For each finding that shares its message and its ops' places with another: the callers or the
// test that set it apart, as "by way of `Step` (engine.cc:40)".
std::map<const Finding*, std::string> Distinctions(std::span<const Finding* const> findings);

}  // namespace racecheck::report
