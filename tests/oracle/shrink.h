#pragma once

#include <functional>

#include "tests/oracle/job.h"

namespace racecheck::oracle {

// Removes files, ops and fields from a valid job for as long as it stays valid and `fails` holds.
Job Shrink(Job job, const std::function<bool(const Job&)>& fails);

}  // namespace racecheck::oracle
