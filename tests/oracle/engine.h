// Runs the real checker on a job, so that its result can be compared with the oracle's.
#pragma once

#include <cstdint>
#include <string>

#include "checker/options.h"
#include "tests/oracle/encode.h"
#include "tests/oracle/finding.h"
#include "tests/oracle/job.h"
#include "tests/oracle/oracle.h"

namespace racecheck::oracle {

// How the engine is run on one seed. Nothing here but the flags may change a finding.
struct Settings {
  Settings(const Flags& flags, uint64_t seed);

  std::string Describe() const;

  Flags flags;
  checker::Options options;
  Layout layout;
};

// A refusal becomes the verdict, so that it is a disagreement like any other.
Judgement RunEngine(const Job& job, const Settings& settings);
// How many of a valid job's launches are abridged in the reading that gives the verdict.
uint64_t AbridgedLaunches(const Job& job, const Settings& settings);

// The least part of the job on which the two still disagree, with both results.
std::string ShrinkAndDescribe(const Job& job, const Settings& settings);

}  // namespace racecheck::oracle
