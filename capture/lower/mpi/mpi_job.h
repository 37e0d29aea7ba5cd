// What the MPI calls of a run's processes have in common: messages on their way, and collectives
// that some ranks have entered. mpi_order.h works on it.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "capture/log/mpi_records.h"
#include "capture/lower/host/threads.h"

namespace racecheck::lower {

struct MpiJob {
  // Each History is what the calling thread had done when it started the operation.
  struct Message {
    log::MpiEnvelope from;
    History sender;
    std::optional<History> receiver;  // Once it has been received.
  };
  struct Receive {
    log::MpiEnvelope from;
    History receiver;
  };
  // Both are in the order of the calls, and hold what has not been received yet.
  struct Mailbox {
    std::list<std::shared_ptr<Message>> messages;
    std::list<std::shared_ptr<Receive>> receives;
  };
  struct Collective {
    std::map<int32_t, History> by_rank;
    History all;
    uint32_t completed = 0;
  };

  std::map<std::pair<uint64_t, int32_t>, Mailbox> mailboxes;  // By communicator and receiver.
  std::map<uint64_t, Collective> collectives;
};

}  // namespace racecheck::lower
