// The checker's entry points. The inputs are one job, one input per process, in any order. An error
// means that an input is unreadable, invalid or past a limit.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checker/options.h"
#include "checker/report/report.pb.h"
#include "trace/input.h"

namespace racecheck::checker {

absl::StatusOr<report::Report> Check(std::span<const trace::Input* const> inputs,
                                     const Options& options);

// What replays have shown of a race that order which was only observed makes possible.
enum class Settlement : uint8_t {
  kUnordered,  // Its ops ran the other way round, so it is an error.
  kOrdered,    // The host kept them in order. It stays a warning, and leaves nothing in doubt.
};
using Settlements = std::map<std::string, Settlement>;  // By fingerprint.

absl::StatusOr<report::Report> Check(std::span<const trace::Input* const> inputs,
                                     const Options& options, const Settlements& settlements);

struct Repaired {
  report::Report report;  // Of the job as it was.
  // Each input with the report's fixes applied. The originals must outlive them.
  std::vector<std::unique_ptr<trace::Input>> inputs;
};

// Like Check, but searches longer for fixes.
absl::StatusOr<Repaired> Repair(std::span<const trace::Input* const> inputs,
                                const Options& options);

}  // namespace racecheck::checker
