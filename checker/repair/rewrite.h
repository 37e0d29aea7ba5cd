// A job with edges added, made field by field as it is read. Ops keep their Field::index and their
// place in their graph, so that edges found in the rewritten job apply to the original.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "checker/repair/edge.h"
#include "checker/schedule/pass.h"
#include "trace/input.h"

namespace racecheck::checker {

// One for each of `inputs`, which must outlive them, in the same order.
absl::StatusOr<std::vector<std::unique_ptr<trace::Input>>> WithEdges(
    std::span<const trace::Input* const> inputs, std::span<const Process> processes,
    std::span<const Edge> edges);

}  // namespace racecheck::checker
