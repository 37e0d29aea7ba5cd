// Counts what a trace holds, in one pass that also validates it. A launch is counted from its
// graph's totals, so the cost follows the file's size, not the ops that it expands to.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "trace/input.h"
#include "trace/op.h"
#include "trace/read/reader.h"

namespace racecheck::trace {

// Of the ops that run: a graph's are counted at each launch, as patched.
struct OpCounts {
  uint64_t ops = 0;
  uint64_t opaque = 0;
  uint64_t approximate_accesses = 0;
  std::array<uint64_t, static_cast<size_t>(Action::kFree) + 1> by_action{};
  std::array<uint64_t, static_cast<size_t>(Mode::kAtomic) + 1> accesses_by_mode{};
};

struct Summary {
  Header header;
  bool cut = false;
  uint64_t gaps = 0;

  uint64_t queues = 0;
  uint64_t sites = 0;
  uint64_t buffers = 0;
  uint64_t launched_graphs = 0;
  uint64_t layer_plans = 0;
  std::set<uint32_t> devices;

  uint64_t listed_ops = 0;  // Outside graphs.
  OpCounts run;
  std::map<std::string, uint64_t> listed_ops_by_queue_name;
  std::map<std::string, uint64_t> listed_ops_by_site_name;
};

absl::StatusOr<Summary> Summarize(const Input& input);

}  // namespace racecheck::trace
