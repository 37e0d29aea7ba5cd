// Compares the two traces of one run: the one that the runtime recorded, and the one that
// `racecheck run` recovered from its API calls and PTX. Both list the launches as the host made
// them, and so too the allocations. Order is the oracle's, so it suits a few thousand ops.
#pragma once

#include <string>
#include <vector>

#include "trace/trace.pb.h"

namespace racecheck {

struct Comparison {
  // Pairs of launches that are ordered in one trace only; exact accesses that were recovered
  // outside their declaration; and declared bytes that no recovered access has.
  std::vector<std::string> differences;
  int launches = 0;
  int unordered_pairs = 0;
  // Of the kernels' exact declared accesses, and how many of those the recovered exact ones fill.
  int declared = 0;
  int filled = 0;
};

// Only promised orders count. Barriers inside kernels do not, since no call shows them.
Comparison Compare(const v1::Trace& recorded, v1::Trace recovered);

}  // namespace racecheck
