// Small, valid, random jobs. A seed always gives the same one.
//
// A job is a random sequence of moves (a task, an event, a collective, a launch...), parts of which
// repeat as a loop would. Each seed turns most features off and a few up, since rare faults need
// one feature many times over. Moves synchronise correctly but for deliberate mistakes, and in most
// jobs the oracle then removes all or nearly all of the accesses that give findings. What remains
// depends on every edge, so that a checker which loses or invents one is caught.
#pragma once

#include <cstdint>

#include "tests/oracle/job.h"
#include "tests/oracle/oracle.h"

namespace racecheck::oracle {

enum class Profile : uint8_t {
  kStreams,    // Queues, issuers, events and joins.
  kTaskGraph,  // No queues: `after`, with high fan-in and long chains.
  kMemory,     // Lifetimes, aliases, tags and atomics.
  kGraphs,     // Nested and patched graphs, launched repeatedly.
  kRanks,      // Several processes, signals and collectives.
  kLayers,     // Plans and passes through a model.
  kMixed,
};
inline constexpr int kProfileCount = static_cast<int>(Profile::kMixed) + 1;

struct Sample {
  Job job;
  Flags flags;
};

Sample Generate(Profile profile, uint64_t seed);

// Takes the profiles in turn.
inline Sample Generate(uint64_t seed) {
  return Generate(static_cast<Profile>(seed % kProfileCount), seed);
}

}  // namespace racecheck::oracle
