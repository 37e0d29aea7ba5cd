// Lays ops out on tracks in logical time: an op takes one tick, and starts as soon as what it waits
// for has ended. It keeps 24 bytes for each step, since any later step may wait for it.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "checker/schedule/scheduler.h"

namespace racecheck::checker {

// A queue has one track. The ops of its graphs, and ops with no queue, may run side by side, so
// they spread over several.
struct Track {
  uint32_t process = 0;
  std::optional<QueueId> queue;
  bool in_graph = false;
  uint32_t row = 0;      // Among the tracks that differ only in this.
  uint64_t free_at = 0;  // The tick after its last op.

  bool in_line() const { return queue && !in_graph; }
};

struct Slice {
  uint32_t track = 0;
  uint64_t tick = 0;
};

struct Arrow {
  Slice from;
  Via via = Via::kQueue;
};

class Plotter {
 public:
  // Takes every step, in order of time. For a task, returns its place and leaves in arrows() the
  // waits that the tracks and the earlier arrows do not already show.
  std::optional<Slice> Add(const Step& step);
  // A place for an op that never started, behind all that did.
  Slice AddStuck(const OpInfo& op);

  Slice SliceAt(Time time) const;
  const std::vector<Arrow>& arrows() const { return arrows_; }
  const std::vector<Track>& tracks() const { return tracks_; }

 private:
  // A task's place, or the ops that meet at another step.
  struct Placed {
    uint64_t end = 0;
    uint64_t first_source = 0;  // In `sources_`.
    uint32_t track = 0;
    uint8_t source_count = 0;
    bool is_task = false;
  };

  uint64_t Gather(const Step& step);
  void KeepLatestOfEachQueue();
  Slice AddSlice(const OpInfo& op, uint64_t earliest);

  std::deque<Placed> steps_;  // By time, from 1.
  std::deque<Arrow> sources_;
  std::vector<Arrow> arrows_;
  std::vector<Track> tracks_;
  absl::flat_hash_map<std::tuple<uint32_t, std::optional<QueueId>, bool>, std::vector<uint32_t>>
      rows_;
  // For two queues' tracks, the end of the latest op on the first that the second has waited for.
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint64_t> waited_until_;
  uint64_t end_of_all_ = 0;
};

}  // namespace racecheck::checker
