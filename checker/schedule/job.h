// A job, and what earlier readings of it have taught the next.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "checker/job/catalog.h"
#include "checker/options.h"
#include "checker/schedule/rendezvous_totals.h"
#include "checker/schedule/standing_waits.h"
#include "trace/input.h"

namespace racecheck::checker {

// Two readings of one Job that both get to the end give every step the same time.
struct Job {
  std::span<const trace::Input* const> inputs;
  Options options;
  Catalog& catalog;
  RendezvousTotals totals;
  // False once an op has turned up that does not follow what had been forgotten.
  bool may_retire = true;
  std::span<const StandingWait> standing_waits;
  // Whether observed actions order, as far as they can without leaving an op stuck.
  bool counts_observed = false;
  // See Findings. Only a caller that reports what was left out may lower it.
  size_t flood_findings = SIZE_MAX;
  // Whether its inputs are still being written.
  bool is_growing = false;
};

}  // namespace racecheck::checker
