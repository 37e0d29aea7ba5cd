// What one MPI call does: the memory that it uses, and the ranks that it hears from.
//
// The library cannot work on pages that the watch has protected, least of all when another rank
// copies from them with process_vm_readv. A blocking call has its pages opened while it runs. To do
// that until a wait would hide the host's own accesses, so an operation that outlasts its call
// works on a copy of watched memory instead.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "capture/api/mpi/communicator.h"
#include "capture/api/mpi/hook.h"
#include "capture/api/mpi/layout.h"
#include "capture/log/mpi_records.h"

namespace racecheck::mpi {

class Operation {
 public:
  explicit Operation(const Library& library) : library_(library) {}

  // Describing it. `buffer` is the argument itself, and ranks are the communicator's.

  void Reads(Word& buffer, const Layout& layout);
  void Writes(Word& buffer, Layout layout);
  void Sends(std::shared_ptr<const Communicator> communicator, int target, int tag);
  void Receives(std::shared_ptr<const Communicator> communicator, int source, int tag);
  // As Writes, for a message that may turn out to be shorter.
  void WritesUpTo(Word& buffer, Word type, std::int64_t count);
  // Returns the name of this call of the collective.
  std::uint64_t Joins(const Communicator& communicator);
  void HearsFrom(int rank) { sources_.push_back(rank); }
  void Set(log::Mpi::Flags flag) { record_.flags |= flag; }
  // Its memory is used in a way that is not modelled, and perhaps for good.
  void LeaveUnmodelled() { record_.what = log::Mpi::kUnmodelled; }

  // Running it.

  // Call it once, before the library sees the arguments, if the operation outlasts its call.
  void Detach();
  // A persistent operation starts many times.
  void Start(probe::Call& call);
  // `status` is the address of the library's, or 0. `flags` are those of a completion.
  void Complete(probe::Call& call, Word status, std::uint32_t flags = 0);
  // The program has asked to cancel it. Only the status will tell whether that worked.
  void NoteCancel() { was_cancelled_ = true; }
  // Hands the data over. Complete does so too; this is for one whose end is not to be logged.
  void Deliver();

  bool is_active() const { return is_active_; }
  bool receives() const { return (record_.flags & log::Mpi::kReceives) != 0; }
  // Whether the library is using memory that is ours.
  bool needs_delivery() const;

 private:
  // A copy has pages of its own, since a page of the heap can be watched for a neighbour's sake.
  struct alignas(4096) Page {
    char bytes[4096];
  };
  struct Buffer {
    Word* argument = nullptr;  // Only during the call that describes it.
    Word address = 0;
    Layout layout;
    std::unique_ptr<Page[]> copy;  // Of its bounds.
  };

  Buffer& BufferOf(Word& argument);
  void Address(std::shared_ptr<const Communicator> communicator);
  log::MpiEnvelope EnvelopeOf(int peer, int tag) const;
  void ShortenToMessage(Word status);
  // Logs the record with the pieces that `keep` picks.
  void Log(probe::Call& call, log::Mpi record, bool (*keep)(const log::MpiPiece&));

  const Library& library_;
  log::Mpi record_;
  std::shared_ptr<const Communicator> communicator_;
  std::vector<Buffer> buffers_;
  std::vector<std::int32_t> sources_;
  Word message_type_ = 0;  // Of the last buffer, if WritesUpTo made it.
  std::list<probe::OpenHostMemory> open_pages_;
  bool is_active_ = false;
  bool was_cancelled_ = false;
};

}  // namespace racecheck::mpi
