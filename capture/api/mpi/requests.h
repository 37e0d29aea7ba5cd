// The operations that outlast their calls, by request. requests.cc has the hooks that end them.
#pragma once

#include <memory>

#include "capture/api/mpi/library.h"
#include "capture/api/mpi/operation.h"

namespace racecheck::mpi {

// `address` is where the library has just stored the request.
void AddRequest(const Library& library, Word address, std::shared_ptr<Operation> operation,
                bool is_persistent);

// Hands over the data of operations whose requests the program freed, if they have ended since.
// The program can learn of that only from a later operation, so call this after each.
void DeliverAbandoned(const Library& library);

}  // namespace racecheck::mpi
