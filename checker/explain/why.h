// Says what orders two ops, or where the order breaks off.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "checker/options.h"
#include "checker/report/report.pb.h"
#include "trace/input.h"

namespace racecheck::checker {

// `a` and `b` are site names or, if no site has that name, RE2 patterns that match part of one.
// Of the many ops that may match, it shows a pair that races if there is one. Otherwise it pairs
// each `b` with each queue's latest `a` before it, and shows the first unordered pair, or else the
// first.
absl::StatusOr<report::Explanation> Why(std::span<const trace::Input* const> inputs,
                                        const std::string& a, const std::string& b,
                                        const Options& options);

}  // namespace racecheck::checker
