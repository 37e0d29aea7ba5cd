// What the lowering must know of a log before it starts, from one reading.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/lower/output/keys.h"

namespace racecheck::lower {

// One run of a host function. On hardware it is logged long after the call that enqueued it.
struct FunctionRun {
  std::vector<log::Record> accesses;
  // The signal that it posts. Unset if its call was not seen.
  std::string_view key;
  uint64_t round = 0;
};

struct Survey {
  Survey(std::string_view log, Keys& keys);

  log::Process process;
  std::string_view host;
  bool has_gpu_calls = false;
  std::set<uint32_t> active_threads;  // Those that get ops.
  bool has_early_starts = false;
  bool shares = false;
  bool exports_pool_memory = false;
  bool has_plan = false;
  bool starts_in_window = true;
  bool has_window = false;
  bool has_unmodelled_calls = false;
  // The mutexes that are ever used with a condition variable.
  std::set<uint64_t> paired_mutexes;
  std::set<uint64_t> paired_shared_mutexes;
  std::map<uint32_t, log::HostAccess::FlagReads> flag_reads;  // By log::HostAccess::flag.
  std::set<const char*> spin_reads;  // The bodies of the reads that led up to a kSpin.
  // The bodies of the waits and frees that were logged on entry, and then failed or never returned.
  std::set<const char*> failed_calls;
  bool is_virtual = false;
  uint64_t last_wait_ns = 0;
  std::map<uint64_t, std::deque<FunctionRun>> runs;  // By function.
};

}  // namespace racecheck::lower
