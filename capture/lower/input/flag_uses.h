// Matches the waits of kernels with the writes that ended them, ahead of their lowering.
//
// A write becomes a signal only if something waits for it, and that may be launched later, or by
// another process. So a launch that writes flags is held back for a while. A wait that comes later
// still has no signal, and what follows it is approximate.
//
// The device names the writes of kernels and of small transfers. Any other is looked up by its
// address and its time.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "capture/lower/input/function_runs.h"
#include "capture/lower/input/run.h"
#include "capture/lower/output/op.h"

namespace racecheck::lower {

// The key of all these signals.
inline constexpr char kFlagKey[] = "flag";

// What the processes of a job have in common.
struct FlagJob {
  using Write = std::pair<uint64_t, log::FlagStrength>;  // A serial.

  // A launch that has written flags, and has ended.
  struct Writer {
    bool has_phases = false;
    bool is_lowered = false;
  };

  // Nothing if the launch of that serial is still running.
  std::optional<Writer> WriterOf(uint64_t serial) const;
  // It forgets the launch that was lowered longest ago, if it has too many.
  void NoteLowered(uint64_t first_serial);

  uint64_t records = 0;  // That have been foreseen.
  uint64_t last_round = 0;
  std::map<uint64_t, Writer> writers;      // By first serial.
  std::deque<uint64_t> lowered;            // Those of them that have been, in order.
  std::map<uint64_t, uint64_t> forgotten;  // By process, the highest first serial that is.
  std::map<Write, uint64_t> rounds;        // Of the writes that are waited for.
  std::map<uint64_t, bool> unposted;       // Rounds, each with whether an op awaits it.
};

class FlagUses {
 public:
  // What keeps some launches from being lowered.
  struct Hold {
    uint64_t until_record = 0;
    bool has_strong_writes = false;  // Or else only plain ones, which are seldom waited for.
    std::set<uint64_t> writers;      // The first serials of the launches that must have ended.
    std::set<std::shared_ptr<const FunctionRun>> functions;  // So must these.
  };

  explicit FlagUses(FlagJob& job) : job_(job) {}

  // These five are for the lookahead.
  void CountRecord() { ++job_.records; }
  void Foresee(const Run& run, Hold& hold);
  // It takes any record, but none of a host function.
  void ForeseeWrite(const log::Record& record);
  void ForeseeWrite(const log::Record& access, std::shared_ptr<const FunctionRun> function);
  // In a hurry, nothing is expected to wait for plain writes any more.
  bool IsOver(const Hold& hold, bool is_hurried) const;

  // No wait for the run's writes counts from now on. It tells the task of those that have no phase.
  void Close(const Run& run, Task& task);
  bool IsAwaited(const log::FlagPost& post) const;
  // Each gives nothing if no op has the other side. The caller must write what it gets.
  std::optional<capture::Signal> SignalOf(const log::FlagPost& post, log::FlagStrength strength);
  std::optional<capture::Signal> SignalOfHostWrite(const log::Record& record);
  std::optional<capture::Await> AwaitOf(const log::FlagWait& wait);
  // The same as an op, which knows how sure that order is. The task hears of a write with no
  // signal.
  std::optional<Op> OpToAwait(const log::FlagWait& wait, Task& task);
  // For a task that is otherwise complete: the signals of work that has no phases.
  void AddSignalsOfWhole(const log::Record& work, Task& task);

  // The signals that are awaited, and whose writers have not been lowered as they were foreseen.
  std::vector<capture::Signal> TakeUnposted();

 private:
  struct OtherWrite {
    uint64_t time_ns = 0;
    Range bytes;
    bool is_by_host = false;  // Or else by a copy, a fill or a stream's value.
  };

  // A write by a host function, or by an asynchronous transfer that the device does not name.
  struct WorkWrite {
    uint64_t time_ns = 0;
    Range bytes;
    uint64_t stream = 0;  // These three are for a transfer.
    bool is_lowered = false;
    uint64_t round = 0;
    std::shared_ptr<const FunctionRun> function;
    size_t access = 0;  // How many of the function's it completes, if its bytes are certain.
  };
  using Moment = std::pair<uint64_t, uint64_t>;  // A wait's address and time.

  // It returns whether it has found the write.
  bool MatchWithHost(const log::FlagWait& wait);
  void MatchWithWork(const log::FlagWait& wait, Hold& hold);
  void Keep(WorkWrite write);
  uint64_t NewRound();
  capture::Signal Post(uint64_t round);

  FlagJob& job_;
  std::deque<OtherWrite> writes_;  // The last few since a host's write that is not lowered.
  std::map<uint64_t, uint64_t> host_rounds_;  // By the time of the write.
  std::map<Moment, uint64_t> awaited_of_host_;
  std::deque<WorkWrite> work_writes_;             // The last few.
  std::map<uint64_t, uint64_t> transfer_rounds_;  // By the time of the call.
  std::map<Moment, WorkWrite> awaited_of_work_;
};

}  // namespace racecheck::lower
