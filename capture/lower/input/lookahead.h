// Holds back a process's records until it is known what they mean.
//
// Most records mean what they say, and pass at once. Some are decided by a later one, such as a
// wait that is logged on entry and may yet fail. Such a record is held, and order is kept, so those
// behind it wait too:
//
//   pushed                              can then be popped
//   thread 1: Launch                    Launch
//   thread 1: Synchronize (entering)    nothing
//   thread 2: Copy                      nothing
//   thread 1: FailedCall                nothing for the Synchronize, then Copy and FailedCall
//
// The owner bounds the hold by popping a record that is still undecided. That takes the choice that
// can neither hide a race nor make one certain, or else leaves a gap when the choice proves wrong.
// docs/capture.md lists the cases.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/lower/input/executions.h"
#include "capture/lower/input/function_runs.h"
#include "capture/lower/input/operations.h"
#include "capture/lower/output/remarks.h"

namespace racecheck::lower {

// What the records pushed so far say of a process.
struct ProcessFacts {
  std::set<uint32_t> active_threads;  // Those that get ops.
  bool has_gpu_calls = false;
  bool has_threads = false;  // One besides the first may be active.
  bool is_virtual = false;
  bool computes = false;  // Its virtual device runs kernels, and says which.
  bool watches_host = false;
  bool shares = false;  // Memory or events, with another process.
  bool exports_pool_memory = false;
  bool has_plan = false;
  bool has_unmodelled_calls = false;
  bool has_window = false;  // It calls cudaProfilerStart or Stop, and those count.
  bool starts_in_window = true;

  // An MPI rank with no GPU can still pass on an order. A launcher or a shell does not.
  bool is_traced() const { return has_gpu_calls || !active_threads.empty(); }
};

struct HeldRecord {
  enum class Fate : uint8_t { kOpen, kHappened, kVoid };

  log::Record record;
  Fate fate = Fate::kHappened;  // Popped while open, a host's read may be part of a spin.
  bool is_early_read = false;   // Of a stream flag, by a host that went on without the new value.
};

class Lookahead {
 public:
  // `paired_shared_mutexes` is the node's.
  Lookahead(std::set<uint64_t>& paired_shared_mutexes, FunctionRuns& runs, Executions& executions,
            FlagUses& flags, Remarks& remarks, bool uses_window)
      : paired_shared_mutexes_(paired_shared_mutexes),
        runs_(runs),
        executions_(executions),
        flag_uses_(flags),
        remarks_(remarks),
        uses_window_(uses_window) {}

  void Push(log::Record pushed);
  // No more records will come, which decides all that are held.
  void End();

  // These are about the oldest record, and there must be one.
  const log::Record& Oldest() const { return held_.front().record; }
  bool IsDecided() const;
  // Whether what could decide it comes at once or hardly ever, so that a long wait settles it.
  bool CanBeHurried() const;
  HeldRecord Pop();

  const ProcessFacts& facts() const { return facts_; }
  Operations& operations() { return operations_; }

 private:
  using Fate = HeldRecord::Fate;
  using Position = uint64_t;  // Among the records pushed.

  // A call that was logged on entry, and is not known to have happened.
  struct Entered {
    Position position = 0;
    uint64_t name = 0;  // A wait's handle, or a free's site.
  };
  // A thread's open records.
  struct Thread {
    std::optional<Entered> wait;
    std::optional<Entered> free;
    std::vector<Position> reads;  // Its latest records, while they are reads of one word.
    uint64_t word = 0;
    uint32_t turns = 0;
  };
  struct FlagVerdict {
    Position position = 0;
    log::HostAccess::FlagReads reads = log::HostAccess::kEarly;
  };

  // False if the record has been popped.
  bool Settle(Position position, Fate fate);
  void FollowEntries(const log::Record& record, Position position, Thread& thread);
  void FollowReads(const log::Record& record, Position position, Thread& thread);
  void LearnFacts(const log::Record& record, Position position);
  void LearnOfMemory(const log::Record& record);
  bool IsIdle(const log::Record& record) const;
  bool AwaitsWindow(const log::Record& record) const;
  bool AwaitsPlan(const log::Record& record) const;

  std::set<uint64_t>& paired_shared_mutexes_;
  FunctionRuns& runs_;
  Executions& executions_;
  FlagUses& flag_uses_;
  Remarks& remarks_;
  const bool uses_window_;

  ProcessFacts facts_;
  Operations operations_;
  std::deque<HeldRecord> held_;
  Position popped_ = 0;
  bool ended_ = false;
  std::map<uint32_t, Thread> threads_;
  std::set<uint32_t> unproven_threads_;  // Created, and neither active nor joined.
  std::set<uint64_t> paired_mutexes_;    // Used with a condition variable.
  std::set<uint64_t> registered_;        // Addresses.
  std::map<uint32_t, FlagVerdict> flags_;
  // Each is set once a record has been lowered on a guess that there would be no such thing.
  std::map<uint64_t, bool> missed_export_;  // By live pool allocation.
  bool missed_plan_ = false;
  bool missed_window_ = false;
};

}  // namespace racecheck::lower
