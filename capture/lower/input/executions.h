// Pairs what a virtual device says of each run with the work that was logged for it.
//
// The work comes first, and is held back until the device has finished with it.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>

#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/lower/input/flag_uses.h"
#include "capture/lower/input/run.h"
#include "capture/lower/output/remarks.h"

namespace racecheck::lower {

class Executions {
 public:
  Executions(Remarks& remarks, FlagUses& flags) : remarks_(remarks), flags_(flags) {}

  // These four are for the lookahead.
  void Expect(const log::Record& work);
  void Foresee(const log::Record& execution);
  bool IsDecided(const log::Record& work, bool is_hurried) const;
  // When the oldest work that the device has yet to finish was logged, or else UINT64_MAX.
  uint64_t BusySince() const {
    return unfinished_.empty() ? UINT64_MAX : unfinished_.begin()->second;
  }

  // Brackets the lowering of the nodes of one launch of a graph.
  void EnterGraph(const log::Target& launch) { graph_ = launch.id; }
  void LeaveGraph();
  bool is_in_graph() const { return graph_ != 0; }

  // The work's next run. Nothing if the device says none, as on a GPU or in a body that was not
  // taken. Work that the device had yet to finish counts as skipped.
  std::optional<Run> Take(const log::Target& work);
  // For a body that was not taken. Its work must not get the runs of a later pass of a loop.
  void WithNoRuns(const std::function<void()>& lower);

 private:
  struct Enqueued {
    std::map<uint32_t, std::deque<log::Record>> runs;  // By work.
    bool has_ended = false;
    FlagUses::Hold hold;
  };

  void Forget(uint32_t enqueued);

  Remarks& remarks_;
  FlagUses& flags_;
  std::map<uint32_t, Enqueued> enqueued_;
  std::map<uint32_t, uint64_t> unfinished_;  // Times, by id.
  std::set<uint32_t> overdue_;               // Lowered before they had ended.
  uint32_t graph_ = 0;
  bool has_no_runs_ = false;
};

}  // namespace racecheck::lower
