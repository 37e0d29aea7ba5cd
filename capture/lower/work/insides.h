// What a virtual device has seen inside a kernel: races and hangs among its threads, and the flags
// by which it meets other launches and the host.
//
// A launch that such a flag leads into or out of becomes phases, between a start and an end:
//
//   start ─┬─ write the peer's inbox ── signal ───────────────────┬─ end
//          └─ await the peer's signal ── read its own inbox ──────┘
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "capture/footprint/collisions.h"
#include "capture/lower/input/flag_uses.h"
#include "capture/lower/memory/address_space.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/output/trace_out.h"
#include "capture/lower/sites/sites.h"

namespace racecheck::lower {

class Insides {
 public:
  // A phase's op, which has yet to get its accesses.
  struct Phase {
    size_t part = 0;           // In Task::parts.
    bool is_in_doubt = false;  // It follows a wait whose write is not known.
  };

  Insides(TraceOut& out, Sites& sites, Remarks& remarks, const AddressSpace& space, FlagUses& flags)
      : out_(out), sites_(sites), remarks_(remarks), space_(space), flags_(flags) {}

  // For these two, `task` must have its first op. `device` is the job's number.
  void AddHazards(const Run& run, uint32_t device, Task& task);
  void AddHazard(const footprint::Collision& collision, Task& task);

  // A launch that polls, and whose flags were too many to follow, is one phase. So no wait between
  // streams is offered as its fix, which might hold back the work that it polls for.
  void NoteUnfollowedPolls(const Run& run, Task& task);

  bool NeedsPhases(const Run& run) const;
  // Returns one for each of the run's.
  std::vector<Phase> AddPhases(const Run& run, Task& task);

 private:
  Access BytesOf(const log::Hazard& hazard, uint32_t device);
  // `before` has the parts that precede each post, by the widest strength.
  void AddSignals(const log::FlagPost& post, std::map<log::FlagStrength, std::vector<OpId>> before,
                  Task& task);

  TraceOut& out_;
  Sites& sites_;
  Remarks& remarks_;
  const AddressSpace& space_;
  FlagUses& flags_;
  std::map<std::pair<uint32_t, uint64_t>, BufferId> shared_memories_;  // By device and size.
  uint64_t wholes_ = 0;
};

}  // namespace racecheck::lower
