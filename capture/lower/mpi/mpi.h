// What a program's MPI calls read and write. mpi_order.h has the order that they give the ranks.
//
// MPI knows nothing of streams. A blocking call's accesses are its thread's own. Those of a request
// are an op on no queue, which the thread issues at the start and waits for at the completion.
#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "capture/log/mpi_records.h"
#include "capture/log/reader.h"
#include "capture/lower/host/threads.h"
#include "capture/lower/memory/memory.h"
#include "capture/lower/mpi/mpi_order.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/output/trace_out.h"
#include "capture/lower/sites/sites.h"
#include "capture/lower/work/results.h"

namespace racecheck::lower {

class Mpi {
 public:
  struct Parts {
    MpiJob& job;
    TraceOut& out;
    Sites& sites;
    Remarks& remarks;
    Threads& threads;
    Memory& memory;
    Results& results;
  };

  explicit Mpi(const Parts& parts) : parts_(parts), order_(parts.job, parts.threads) {}

  void Apply(const Caller& caller, const log::Record& record);
  bool AwaitsPeer(const log::Mpi& call) const {
    return call.what == log::Mpi::kComplete && order_.AwaitsPeer(call);
  }

 private:
  // An op with the accesses that fall in memory that a GPU can reach.
  Op Touch(SiteId site, std::span<const log::MpiPiece> pieces);
  void Issue(const Caller& caller, const log::Mpi& start, Op op);
  void Await(const Caller& caller, const log::Mpi& completion);

  const Parts parts_;
  MpiOrder order_;
  std::map<uint64_t, OpId> in_flight_;  // By operation.
};

}  // namespace racecheck::lower
