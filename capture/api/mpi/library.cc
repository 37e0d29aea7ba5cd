#include "capture/api/mpi/library.h"

#include <cstring>

namespace racecheck::mpi {
namespace {

constexpr Abi kOpenMpi = {.handle_bytes = 8,
                          .status_bytes = 24,
                          .source_offset = 0,
                          .status_ignore = 0,
                          .in_place = 1,
                          .any_source = -1,
                          .no_process = -2,
                          .first_combiner = 0,
                          .c_order = 0,
                          .cartesian_topology = 1,
                          .graph_topology = 2};

constexpr Abi kMpich = {.handle_bytes = 4,
                        .status_bytes = 20,
                        .source_offset = 8,
                        .status_ignore = 1,
                        .in_place = ~Word{0},
                        .any_source = -2,
                        .no_process = -1,
                        .first_combiner = 1,
                        .c_order = 56,
                        .cartesian_topology = 2,
                        .graph_topology = 1};

const Library* Identify(const void* caller) {
  if (probe::NextDefinition("ompi_mpi_comm_world", caller)) return new Library(kOpenMpi, caller);
  if (probe::NextDefinition("MPIR_Dup_fn", caller)) return new Library(kMpich, caller);
  return nullptr;
}

}  // namespace

const Library* Library::Find(const void* caller) {
  static const Library* const library = Identify(caller);
  return library;
}

Word Library::Handle(Word argument) const { return HandleAt(probe::Word(&argument)); }

Word Library::HandleAt(Word array, std::size_t index) const {
  Word handle = 0;
  std::memcpy(&handle, At<char>(array) + index * abi_.handle_bytes, abi_.handle_bytes);
  return handle;
}

void Library::SetHandle(Word address, Word handle) const {
  std::memcpy(At<char>(address), &handle, abi_.handle_bytes);
}

// Open MPI's are variables, which the loader may have moved into the program. Their numbers in
// Fortran are fixed.
Word Library::Predefined(const char* converter, int fortran_handle, Word in_mpich) const {
  return &abi_ == &kMpich ? in_mpich : Ask<Word>(converter, fortran_handle);
}

Word Library::World() const { return Predefined("PMPI_Comm_f2c", 0, 0x44000000); }
Word Library::NullCommunicator() const { return Predefined("PMPI_Comm_f2c", 2, 0x04000000); }
Word Library::NullType() const { return Predefined("PMPI_Type_f2c", 0, 0x0c000000); }
Word Library::NullRequest() const { return Predefined("PMPI_Request_f2c", 0, 0x2c000000); }

}  // namespace racecheck::mpi
