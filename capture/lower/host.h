// What host threads do between GPU calls: start and join each other, take locks, touch pinned and
// managed memory, and run the functions that streams call.
#pragma once

#include <cstdint>
#include <map>

#include "capture/log/reader.h"
#include "capture/lower/job.h"
#include "capture/lower/memory.h"
#include "capture/lower/op.h"
#include "capture/lower/sites.h"
#include "capture/lower/survey.h"
#include "capture/lower/threads.h"
#include "capture/lower/transfers.h"
#include "capture/lower/values.h"

namespace racecheck::lower {

class Host {
 public:
  Host(Job& job, const Survey& survey, Sites& sites, Threads& threads, Memory& memory,
       Transfers& transfers, Values& values)
      : job_(job),
        survey_(survey),
        sites_(sites),
        threads_(threads),
        memory_(memory),
        transfers_(transfers),
        values_(values) {}

  void ApplyThread(const log::Record& record);
  void ApplySync(const log::Record& record);
  void ApplyAccess(const log::Record& record, Labels labels, bool in_window);
  void ApplyFunctionRun(const log::Record& record);

  // The next run of a host function.
  Task LowerFunction(const log::Record& record);

 private:
  // Returns all that it may have touched.
  Range Touch(Op& op, const log::HostAccess& access);

  Job& job_;
  const Survey& survey_;
  Sites& sites_;
  Threads& threads_;
  Memory& memory_;
  Transfers& transfers_;
  Values& values_;
  std::map<uint64_t, History> locks_;
  std::map<uint32_t, const FunctionRun*> running_;  // By thread.
  // By function.
  std::map<uint64_t, size_t> runs_begun_;
  std::map<uint64_t, size_t> runs_lowered_;
};

}  // namespace racecheck::lower
