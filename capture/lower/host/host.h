// How host threads order each other between GPU calls, and the functions that streams call.
#pragma once

#include <cstdint>
#include <map>

#include "capture/log/reader.h"
#include "capture/lower/host/host_accesses.h"
#include "capture/lower/host/threads.h"
#include "capture/lower/job.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/sites/sites.h"
#include "capture/lower/survey.h"

namespace racecheck::lower {

class Host {
 public:
  Host(Job& job, const Survey& survey, Sites& sites, Remarks& remarks, Threads& threads,
       HostAccesses& accesses);

  void ApplyThread(const log::Record& record);
  void ApplySync(const log::Record& record);
  void ApplyFunctionRun(const log::Record& record);

  bool IsInFunction(uint32_t thread) const { return running_.contains(thread); }

  // The next run of a host function.
  Task LowerFunction(const log::Record& record);

 private:
  // What follows a thread's host function follows this. Empty if its call was not seen.
  History FunctionOf(uint32_t thread) const;

  Job& job_;
  const Survey& survey_;
  Sites& sites_;
  Remarks& remarks_;
  Threads& threads_;
  HostAccesses& accesses_;
  std::map<uint64_t, History> locks_;
  std::map<uint32_t, const FunctionRun*> running_;  // By thread.
  // By function.
  std::map<uint64_t, size_t> runs_begun_;
  std::map<uint64_t, size_t> runs_lowered_;
};

}  // namespace racecheck::lower
