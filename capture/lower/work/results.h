// Follows the results of work that a virtual device has skipped, which are unknown. A host that
// reads them may take another path than on a GPU, so the verdict is then incomplete.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "capture/lower/input/executions.h"
#include "capture/lower/input/lookahead.h"
#include "capture/lower/memory/memory.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/sites/sites.h"

namespace racecheck::lower {

class Results {
 public:
  Results(const ProcessFacts& facts, const Sites& sites, Remarks& remarks, Memory& memory)
      : facts_(facts), sites_(sites), remarks_(remarks), memory_(memory) {}

  // Lowers a kernel, a routine or a group of collectives, and marks what it writes as known or not.
  // `returns_result` is for a routine that gives the host a value.
  Task Follow(std::optional<Run> run, bool returns_result,
              const std::function<Task(const std::optional<Run>&)>& lower);

  // For a copy or a fill that has overwritten these bytes, with those of `source` if it has one.
  void FollowTransfer(Access target, bool is_one_run, Range source = {});
  // Reports unknown bytes among these that something may read unseen, such as another process.
  void CheckReach(Range range);
  // The host gets to see these bytes.
  void ReadBack(Range range, SiteId site, bool is_certain = true);

 private:
  // The first work whose skipping led to that of `run`.
  SiteId CauseOf(const Run& run, SiteId site, const std::vector<Access>& touched);
  bool ReadsUnknownBytes(Access access) const;
  void MarkKnown(const Access& written);
  void MarkUnknown(Range written, SiteId cause);
  // `what` has "{}" for `site`.
  void Report(std::string_view what, SiteId site, SiteId cause);

  const ProcessFacts& facts_;
  const Sites& sites_;
  Remarks& remarks_;
  Memory& memory_;
  std::map<SiteId, std::string> causes_;  // Why each was skipped, and what to do about it.
  SiteId first_cause_{};
  bool has_reported_ = false;
};

}  // namespace racecheck::lower
