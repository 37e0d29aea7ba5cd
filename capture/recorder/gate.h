// Runs a program's ops one at a time, in an order that a schedule chooses and that the ops' own
// waits allow. It is how `racecheck confirm` replays a race:
//
//   Gate gate(recorder, {});
//   if (gate.scheduled()) {
//     gate.Record({.site = "gemm", .queue = stream, .accesses = accesses},
//                 [=](OpId, std::span<Access>) { RunGemmAndWait(); });
//   }
//
// While a schedule is in force, give the gate every op in place of the recorder, with the work that
// would have gone to the device. The work runs on the calling thread, during the Record of an op on
// that thread, which returns once that op has run. So a gate serves one thread of one process.
// Ops reach the trace in the order of the calls, whatever order they ran in.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "capture/recorder/op.h"
#include "capture/recorder/recorder.h"

namespace racecheck::capture {

struct GateOptions {
  // A file of `racecheck witness`. If empty, and there is no seed, RACECHECK_SCHEDULE.
  std::string schedule{};
  // Whatever a file leaves open is chosen at random, rather than in the order of the calls.
  std::optional<uint64_t> seed{};
};

class Gate {
 public:
  // Runs the op to its end, and may set the digests of `accesses`. For a launch it is also called
  // for each op of the graph, with that op's id and the accesses of its patch.
  using Work = std::function<void(OpId in_graph, std::span<Access> accesses)>;

  // The recorder outlives the gate, and has no ops yet. It must be on, since it hands out the ids.
  Gate(Recorder& recorder, const GateOptions& options);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate();

  // Whether a file or a seed was given. If not, the program should use its own devices.
  bool scheduled() const;
  // The first failure, as one line, or "". After a schedule that is unreadable or does not fit, ops
  // run as if there were none. After a hang, no more work runs.
  const std::string& error() const;

  void Record(const Op& op, Work work = nullptr);
  // The graph may not launch another.
  OpId RecordInGraph(GraphId graph, const Op& op);

  // Runs and records what is left. Call it before the recorder's. True if there was no failure.
  bool Finish();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace racecheck::capture
