// The order that MPI gives the ranks' threads.
//
// A receive follows the start of the send that it matches, and a synchronous send the start of its
// receive. A collective follows the starts of the ranks whose data it takes. Matching is MPI's: the
// messages of one sender and tag go to the receives in the order in which those were started.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "capture/log/mpi_records.h"
#include "capture/lower/host/threads.h"
#include "capture/lower/output/op.h"

namespace racecheck::lower {

// What a job's ranks have in common: messages on their way, and collectives that some have entered.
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

class MpiOrder {
 public:
  MpiOrder(MpiJob& job, Threads& threads) : job_(job), threads_(threads) {}

  // `sources` are the ranks that a collective takes data from.
  void Start(const Caller& caller, const log::Mpi& start, std::vector<int32_t> sources);
  void Complete(uint32_t thread, const log::Mpi& completion);
  // Whether a start that it must follow has yet to be lowered.
  bool AwaitsPeer(const log::Mpi& completion) const;

 private:
  struct Operation {
    log::Mpi start;
    std::vector<int32_t> sources;
    std::shared_ptr<MpiJob::Message> message;
    std::shared_ptr<MpiJob::Receive> receive;
  };

  // Each adds to `learnt` what the operation is now known to follow.
  void CompleteSend(const Operation& operation, const log::Mpi& completion, History& learnt);
  void CompleteReceive(const Operation& operation, const log::Mpi& completion, History& learnt);
  void CompleteCollective(const Operation& operation, History& learnt);

  MpiJob& job_;
  Threads& threads_;
  std::map<uint64_t, Operation> operations_;
};

}  // namespace racecheck::lower
