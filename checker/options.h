#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace racecheck::checker {

class Triage;

// Thresholds that trade time for memory. None changes which findings there are; tests lower them
// so that small traces take every path.
struct Tuning {
  // Queues that get an entry in the vector clocks. Ops on further queues are searched as a graph.
  uint32_t max_slots = 1024;
  // Clock entries that queue-less ops may add, and the fan-in or depth at which an op takes one.
  uint32_t max_landmarks = 16;
  uint32_t landmark_fan_in = 32;
  uint32_t landmark_depth = 32;
  // A region that overlaps more than this many others searches the index at each access.
  uint32_t max_neighbours = 16;
  // The most entries in a node of that index. At least 2.
  uint32_t max_node_entries = 15;
  // Retirement runs whenever the state has doubled and grown by this many entries.
  size_t retire_after_entries = size_t{1} << 17;
  // A buffer's retired writes are joined whenever they have doubled and grown by this many. It
  // keeps as many more facts about them than writes.
  size_t join_after_writes = 64;
  // A read of an uninitialized buffer looks up at least this many gaps before it takes all writes.
  uint32_t min_gap_lookups = 4;
  // How many ops of one process are read before the next has its turn. At least 1.
  uint32_t ops_per_turn = 64;
  // Whether a graph whose inside has been checked may run as one op.
  bool fold_graphs = true;
  // After this many ops, a file is decoded on a thread of its own, if there is a core for each.
  uint64_t read_ahead_after_ops = 20'000;
  // With this many entries of state, which no longer fit the cache, the next ops' are prefetched.
  size_t prefetch_after_entries = size_t{1} << 15;
  // A check seeks its fixes in this many ops first, if the job has eight times as many.
  uint64_t fix_sample_ops = 20'000;
};

struct Options {
  // An incidental action orders nothing.
  bool strict = false;
  // Warnings make the verdict "findings" too.
  bool fail_on_warning = false;
  // Search for a fix, which reads a trace with findings a few more times.
  bool propose_fixes = true;
  // Past this many findings, a check that fails anyway leaves out further pairs of the same sites.
  size_t flood_findings = 5'000;
  Tuning tuning;
  // The suppressions and baselines to apply, if any (checker/triage/triage.h).
  const Triage* triage = nullptr;
  // Give findings the scenes that the HTML page draws, at the cost of one more reading.
  bool draw_scenes = false;
  // Once this is true, the check reads no further and reports what it has, as incomplete.
  const std::atomic<bool>* memory_is_short = nullptr;
};

}  // namespace racecheck::checker
