// Compares runs by what their ops mean, and names the op at which they part. Each run after the
// first is compared with its base, and gives at most one finding. The verdict is "clean" only if
// values were compared and all are equal.
//
// Runs from a recorder line up by their labels, and are streamed. Two that are the same are each
// read twice, and two that differ a few times more. Captured runs line up by their data; see flow/.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "checker/diff/flow/row_sizes.h"
#include "checker/report/report.pb.h"
#include "trace/input.h"

namespace racecheck::checker {

struct NamedRun {
  std::string name;
  std::vector<const trace::Input*> inputs;  // One for each process.
  size_t base = 0;                          // The earlier run that it is compared with.
  bool is_repeat = false;         // One command made both, so neither can be a larger batch.
  bool prints_otherwise = false;  // Than its base, and not for printing times.
};

struct DiffOptions {
  bool strict = false;
  // Ids of one request in the first run and in the others. With none, requests pair by id.
  std::vector<std::pair<uint64_t, uint64_t>> requests;
  // How many accesses may wait for their counterparts. It trades time for memory.
  size_t budget = 1'500'000;
};

// `row_sizes`, if it is given, learns how captured runs would have to be hashed to compare more.
absl::StatusOr<report::Report> Diff(std::span<const NamedRun> runs, const DiffOptions& options,
                                    RowSizes* row_sizes = nullptr);

}  // namespace racecheck::checker
