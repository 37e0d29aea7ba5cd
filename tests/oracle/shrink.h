#pragma once

#include <cstdint>
#include <functional>

#include "tests/oracle/job.h"

namespace racecheck::oracle {

// Removes files, ops and fields from a valid job for as long as it stays valid and `fails` holds.
Job Shrink(Job job, const std::function<bool(const Job&)>& fails);

// Removes some of the same things at random. The job stays valid.
void Mangle(Job& job, uint64_t seed);

}  // namespace racecheck::oracle
