// A flat, direct-access all-reduce. Each rank stages its input in its own scratch buffer, meets the
// others at a full barrier, sums every rank's scratch, and meets them again at an exit barrier so
// that no one restages while a peer still reads. Every rank adds in ascending rank order from +0,
// so all get the same bits under any schedule. A rank reads (ranks - 1) * bytes from its peers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/launch.h"

namespace racecheck::kernels {

inline constexpr int kMaxRanks = 8;

// What the ranks of one group share. It outlives their launches.
struct Communicator {
  std::string name;             // Unique in the process.
  std::vector<Matrix> scratch;  // One per rank, as wide as the data and at least as tall.
};

// One rank's share of one call, in fp32. `in` and `out` may be the same.
struct FlatAllReduce {
  const Communicator* group = nullptr;
  int rank = 0;
  uint64_t call = 0;  // How many calls this rank made before on this communicator.
  Matrix in;
  Matrix out;
  bool exit_barrier = true;  // Needed unless something else keeps the next call from staging.

  Declaration Declare() const;
  void RunOnCpu(int phase) const;
};

}  // namespace racecheck::kernels
