// What the processes of a run have in common. Their logs are lowered together, in order of time.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "capture/lower/host/threads.h"
#include "capture/lower/memory/lifetimes.h"
#include "capture/lower/mpi/mpi_job.h"
#include "capture/lower/output/keys.h"
#include "capture/lower/streams/events.h"
#include "capture/lower/streams/stream_values.h"
#include "capture/lower/work/collectives.h"

namespace racecheck::lower {

struct Job {
  Keys keys;
  std::map<uint32_t, std::string> device_uuids;  // By the job's number.
  Exports memory;
  std::map<std::string, SharedEvent> events;
  CommunicatorNames communicators;
  Words words;
  MpiJob mpi;
  std::map<uint64_t, History> channels;
  std::set<uint64_t> paired_mutexes;   // Those that processes share.
  std::map<uint32_t, History> spawns;  // By the parent's pid.

  bool shares_memory = false;  // Between its processes.
  Observed observed;
};

}  // namespace racecheck::lower
