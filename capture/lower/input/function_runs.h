// Pairs each run of a host function with the call or the graph launch that caused it.
//
// Either can be logged first. The op stands where the call does, with the accesses of the run, and
// posts a signal for whatever the run wakes.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "capture/log/reader.h"
#include "capture/lower/output/keys.h"
#include "capture/lower/output/remarks.h"
#include "capture/recorder/op.h"

namespace racecheck::lower {

struct FunctionRun {
  uint64_t function = 0;
  std::vector<log::Record> accesses;
  capture::Signal signal;  // It has no key if the call was not seen.
  bool has_ended = false;
  bool has_op = false;
};

class FunctionRuns {
 public:
  FunctionRuns(Keys& keys, Remarks& remarks) : keys_(keys), remarks_(remarks) {}

  // These four are for the lookahead, which shows it every record as that arrives.
  void Foresee(const log::Record& record);
  bool IsRunning(uint32_t thread) const { return running_.contains(thread); }
  // That of a thread which is running one. It has its signal, if the call has been seen.
  std::shared_ptr<const FunctionRun> RunOn(uint32_t thread);
  bool IsDecided(const log::Record& record) const;

  // The run of a function's next op.
  std::shared_ptr<const FunctionRun> NextOp(uint64_t function);
  // The signal of the run that the next opening HostFunctionRun begins.
  capture::Signal NextBegun();

  // Whether functions were enqueued and waited for, and yet none was seen to run.
  bool never_ran() const { return waited_after_call_ && !any_ran_; }

 private:
  using Runs = std::list<std::shared_ptr<FunctionRun>>;
  struct Function {
    std::optional<log::Record> call;
    bool repeats = false;  // It may be a graph's node.
    Runs without_op;
    Runs not_begun;
  };

  // The run at the front of `waiting`, or else a new one that joins `unpaired`.
  std::shared_ptr<FunctionRun> Pair(uint64_t function, Runs Function::* waiting,
                                    Runs Function::* unpaired);
  void Number(FunctionRun& run);

  Keys& keys_;
  Remarks& remarks_;
  std::map<uint64_t, Function> functions_;
  std::map<uint32_t, std::shared_ptr<FunctionRun>> running_;  // By thread.
  Runs begun_;
  // The functions of one stream or node run in order, so they share a key.
  std::map<std::tuple<uint64_t, uint64_t, uint32_t, uint16_t>, capture::Signal> last_signals_;
  int64_t open_captures_ = 0;
  bool any_repeats_ = false;
  bool any_called_ = false;
  bool any_ran_ = false;
  bool waited_after_call_ = false;
};

}  // namespace racecheck::lower
