// How threads and processes order each other between GPU calls, and the functions that streams
// call.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <utility>

#include "capture/log/reader.h"
#include "capture/lower/host/host_accesses.h"
#include "capture/lower/host/threads.h"
#include "capture/lower/input/function_runs.h"
#include "capture/lower/input/lookahead.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/sites/sites.h"

namespace racecheck::lower {

// An object that processes share. One with no work yet logs its acquires late, with their true
// times, so a reader of live logs may have seen later releases by then.
class Channel {
 public:
  History& ForRelease(uint64_t time_ns);
  // What had been released by then, or less if that is long ago.
  const History& At(uint64_t time_ns) const;

 private:
  struct Release {
    uint64_t time_ns = 0;
    History before;
  };

  History present_;
  std::deque<Release> recent_;
  uint64_t last_forgotten_ns_ = 0;
};

// What passes between the processes of a node.
struct HostNode {
  std::map<uint64_t, Channel> channels;
  std::map<uint32_t, History> spawns;  // By the parent's pid.
  // By pid. Several images of one process follow each other.
  std::multimap<uint32_t, std::pair<const ProcessFacts*, Threads*>> processes;
};

class HostOrder {
 public:
  HostOrder(HostNode& node, const ProcessFacts& facts, FunctionRuns& runs, Sites& sites,
            Threads& threads, HostAccesses& accesses)
      : node_(node),
        facts_(facts),
        runs_(runs),
        sites_(sites),
        threads_(threads),
        accesses_(accesses) {}

  void ApplyProcess(const log::Record& record);
  void ApplyThread(const log::Record& record);
  void ApplySync(const log::Record& record);
  void ApplyFunctionRun(const log::Record& record);

  bool IsInFunction(uint32_t thread) const { return running_.contains(thread); }

  // The next run of a host function.
  Task LowerFunction(const log::Record& record);

  void Finish(Remarks& remarks) const;

 private:
  void Reap(uint32_t thread, uint32_t pid);

  HostNode& node_;
  const ProcessFacts& facts_;
  FunctionRuns& runs_;
  Sites& sites_;
  Threads& threads_;
  HostAccesses& accesses_;
  uint32_t pid_ = 0;
  std::map<uint64_t, History> locks_;
  // By thread: what follows its host function follows this. Empty if the call was not seen.
  std::map<uint32_t, History> running_;
  SiteId first_function_{};
};

}  // namespace racecheck::lower
