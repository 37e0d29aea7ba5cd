// Edits of a valid job that must leave its findings as they are.
#pragma once

#include <cstdint>

#include "tests/oracle/job.h"

namespace racecheck::oracle {

// Removes every `rooted`, `release` and `waiters`.
void DropPromises(Job& job);

// Replaces the job's promises with a random share of those that are true.
void MakePromises(Job& job, uint64_t seed);

// Shuffles the files, and the ops of each as far as their meaning allows: an op may come to stand
// before its `after` targets, its signals or its buffer's `alloc`. Drops the promises.
void Reinterleave(Job& job, uint64_t seed);

// Not harmless itself: after ops are added or removed, makes footers and `waiters` true again.
void Recount(Job& job);

}  // namespace racecheck::oracle
