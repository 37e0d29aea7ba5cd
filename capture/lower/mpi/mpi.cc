#include "capture/lower/mpi/mpi.h"

#include <utility>
#include <vector>

#include "capture/lower/memory/access.h"

namespace racecheck::lower {

Op Mpi::Touch(SiteId site, std::span<const log::MpiPiece> pieces) {
  Op op = {.site = site};
  Memory& memory = parts_.memory;
  for (const log::MpiPiece& piece : pieces) {
    Access access = Span(piece.write ? Mode::kWrite : Mode::kRead, piece.address, piece.size);
    for (int d = 0; d < log::MpiPiece::kDimensions; ++d) {
      access.dimensions.push_back({piece.counts[d], piece.strides[d]});
    }
    access.approximate = piece.approximate != 0;
    const size_t before = op.accesses.size();
    const Range hull =
        memory.space.Resolve(std::move(access), AddressSpace::Accessor::kHost, op.accesses);
    if (op.accesses.size() == before) continue;
    if (piece.write) memory.contents.Forget(hull);
    if (!piece.write) parts_.results.ReadBack(hull, site);
    if (piece.approximate) parts_.sites.Doubt(site, "only the bounds of its datatype are known");
  }
  return op;
}

void Mpi::Issue(const Caller& caller, const log::Mpi& start, Op op) {
  if (!(start.flags & log::Mpi::kLasts)) return parts_.threads.Add(caller, std::move(op));
  op.issuer = caller.queue;
  op.id = in_flight_[start.operation] = parts_.out.NewOpId();
  parts_.out.Add(op);
  if (start.flags & log::Mpi::kUnwatched) {
    parts_.remarks.Gap(
        "the host's accesses to the buffer of {} are not seen while it is in flight; "
        "use a simpler datatype, or a blocking call",
        caller.site);
  }
}

void Mpi::Await(const Caller& caller, const log::Mpi& completion) {
  const auto in_flight = in_flight_.extract(completion.operation);
  if (!in_flight) return;
  parts_.threads.Add(caller, {.after = {in_flight.mapped()}});
  parts_.out.Release(in_flight.mapped());
  if (completion.flags & log::Mpi::kAbandoned) {
    parts_.remarks.Gap("{} frees a request whose end is not seen; wait for the request instead",
                       caller.site);
  }
}

void Mpi::Apply(const Caller& caller, const log::Record& record) {
  const auto call = record.As<log::Mpi>();
  if (call.what == log::Mpi::kUnknownLibrary) {
    return parts_.remarks.Gap(
        "{} goes to an MPI library that is not known; use Open MPI, or one with MPICH's ABI",
        caller.site);
  }
  std::string_view tail = record.tail;
  Op op = Touch(caller.site, log::Take<log::MpiPiece>(tail, call.pieces));
  const bool in_host_function = call.flags & log::Mpi::kInHostFunction;
  if (!op.accesses.empty() && (call.what == log::Mpi::kUnmodelled || in_host_function)) {
    parts_.remarks.Gap(
        in_host_function
            ? "{} is not modelled inside a host function; call it after a wait for the stream"
            : "{} is not modelled for memory that a GPU can reach; give it a pageable copy",
        caller.site);
    op.accesses.clear();
  }

  if (call.what == log::Mpi::kStart) {
    if (!op.accesses.empty()) Issue(caller, call, std::move(op));
    order_.Start(caller, call, log::Take<int32_t>(tail));
  } else if (call.what == log::Mpi::kComplete) {
    order_.Complete(caller.thread, call);
    Await(caller, call);
    // The data is written after it has come, so the thread enters again with what it has learnt.
    if (!op.accesses.empty()) {
      parts_.threads.Add(parts_.threads.Enter(caller.thread, caller.site), std::move(op));
    }
  }
}

}  // namespace racecheck::lower
