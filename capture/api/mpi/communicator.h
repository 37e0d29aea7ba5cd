// Gives each communicator a name that is the same in all its ranks, without sending a message.
//
// The name is a hash of the job, of the members, and of the collective call that made it.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "capture/api/mpi/library.h"

namespace racecheck::mpi {

struct Communicator {
  Word handle = 0;
  std::uint64_t name = 0;
  int rank = 0;
  int size = 0;
  int world_rank = 0;
  bool joins_two_groups = false;
  std::vector<int> peers;  // The world's rank for each rank that a message can name.
};

// Null for MPI_COMM_NULL. `origin` names the call that has just made it, if one has.
std::shared_ptr<const Communicator> CommunicatorOf(const Library& library, Word handle,
                                                   std::uint64_t origin = 0);
void ForgetCommunicator(Word handle);

// A name for the communicator's next collective call. All its ranks make those in the same order.
std::uint64_t NameNextCollective(const Communicator& communicator);

// The ranks of a topology that this one receives from and sends to, in the order of their blocks.
struct Neighbours {
  std::vector<int> sources;
  std::vector<int> targets;
};
Neighbours NeighboursOf(const Library& library, const Communicator& communicator);

}  // namespace racecheck::mpi
