// The hooks that start and end MPI, and that make and free communicators.
#include <cstddef>
#include <cstdint>

#include "capture/api/mpi/forms.h"

namespace racecheck::mpi {
namespace {

// The ranks must agree on something here, so in practice none returns before all have called.
std::uint64_t Meet(Operation& operation, const Communicator& communicator) {
  operation.Set(log::Mpi::kFromAll);
  operation.Set(log::Mpi::kIncidental);
  return operation.Joins(communicator);
}

// Being inside a hook keeps the library's threads, sockets and GPU calls out of the log.
int Initialize(Hook& hook) { return hook.Forward(); }

int Finalize(Hook& hook) {
  const Library& library = hook.library();
  if (library.Get("PMPI_Initialized") == 0 || library.Get("PMPI_Finalized") != 0) {
    return hook.Forward();
  }
  Operation operation(library);
  Meet(operation, *CommunicatorOf(library, library.World()));
  operation.Start(hook.call());
  const int result = hook.Forward();
  operation.Complete(hook.call(), 0);
  return result;
}

// For a function whose first argument is the parent, and whose last takes the new communicator.
template <std::size_t kArguments>
int Derive(Hook& hook) {
  const Library& library = hook.library();
  const auto parent = CommunicatorOf(library, hook.Next());
  hook.Skip(kArguments - 2);
  const Word child = hook.Next();
  if (!parent) return hook.Forward();
  Operation operation(library);
  const std::uint64_t origin =
      parent->joins_two_groups ? NameNextCollective(*parent) : Meet(operation, *parent);
  const int result = RunBlocking(hook, operation);
  if (result == kSuccess) CommunicatorOf(library, library.HandleAt(child), origin);
  return result;
}

int Free(Hook& hook) {
  const Word address = hook.Next();
  if (address != 0) ForgetCommunicator(hook.library().HandleAt(address));
  return hook.Forward();
}

}  // namespace

RACECHECK_MPI(MPI_Init, Initialize)
RACECHECK_MPI(MPI_Init_thread, Initialize)
RACECHECK_MPI(MPI_Finalize, Finalize)

RACECHECK_MPI(MPI_Comm_dup, Derive<2>)
RACECHECK_MPI(MPI_Comm_dup_with_info, Derive<3>)
RACECHECK_MPI(MPI_Comm_create, Derive<3>)
RACECHECK_MPI(MPI_Comm_split, Derive<4>)
RACECHECK_MPI(MPI_Comm_split_type, Derive<5>)
RACECHECK_MPI(MPI_Intercomm_merge, Derive<3>)
RACECHECK_MPI(MPI_Cart_create, Derive<6>)
RACECHECK_MPI(MPI_Cart_sub, Derive<3>)
RACECHECK_MPI(MPI_Graph_create, Derive<6>)
RACECHECK_MPI(MPI_Dist_graph_create, Derive<9>)
RACECHECK_MPI(MPI_Dist_graph_create_adjacent, Derive<10>)
RACECHECK_MPI(MPI_Comm_free, Free)
RACECHECK_MPI(MPI_Comm_disconnect, Free)

}  // namespace racecheck::mpi
