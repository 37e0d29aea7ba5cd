// Which run of its first op a fix means, where that op stands in a loop.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "checker/repair/planner.h"

namespace racecheck::checker {

struct Iteration {
  enum class Kind : uint8_t {
    kUnsaid,    // Neither op runs twice, or they stand in graphs.
    kBack,      // The ops take turns, and the run is `count` iterations before the waiting op's.
    kLatest,    // It is `count` runs before the latest one that is issued ahead of the waiting op.
    kNumbered,  // There is no pattern. The first wait is for run `count`, by run `of_waiter`.
  };

  Kind kind = Kind::kUnsaid;
  uint64_t count = 0;
  uint64_t of_waiter = 0;
};

// One for each fix. It reads the job as far as their first few edges, and says nothing if it
// cannot.
std::vector<Iteration> IterationsOf(Job job, std::span<const Fix> fixes);

}  // namespace racecheck::checker
