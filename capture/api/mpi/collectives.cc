// The hooks for collectives. A rank hears from those whose data it gets, and from no other: the
// standard lets a collective return as soon as the caller's own part is done.
//
// An argument that has no meaning at this rank can hold anything, so it is never looked at.
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <utility>

#include "capture/api/mpi/forms.h"

namespace racecheck::mpi {
namespace {

using log::Mpi;
using std::int64_t;

// How the arguments give the blocks of a buffer, of which there is one for each rank.
enum Shape : std::uint8_t {
  kEven,       // A count and a type.
  kVarying,    // Counts, displacements in items, and a type.
  kTyped,      // Counts, displacements in bytes, and types.
  kTypedWide,  // The same, with displacements that are always MPI_Aint.
};

class Blocks {
 public:
  Blocks(Hook& hook, Shape shape) : hook_(hook), shape_(shape), buffer_(hook.Next()) {
    counts_ = shape == kEven ? hook.NextCount() : hook.Next();
    if (shape != kEven) displacements_ = hook.Next();
    types_ = hook.Next();
  }

  Word& buffer() const { return buffer_; }
  bool is_in_place() const { return buffer_ == hook_.abi().in_place; }

  Layout operator[](int block) const {
    const Library& library = hook_.library();
    const int64_t count =
        shape_ == kEven ? static_cast<int64_t>(counts_) : hook_.CountAt(counts_, block);
    if (count <= 0) return {};
    if (shape_ == kEven)
      return Items(library, types_, count, block * count * ExtentOf(library, types_));
    const int64_t displacement = shape_ == kTypedWide ? At<int64_t>(displacements_)[block]
                                                      : hook_.CountAt(displacements_, block);
    if (shape_ != kVarying)
      return Items(library, library.HandleAt(types_, block), count, displacement);
    return Items(library, types_, count, displacement * ExtentOf(library, types_));
  }

 private:
  Hook& hook_;
  Shape shape_;
  Word& buffer_;
  Word counts_ = 0;
  Word displacements_ = 0;
  Word types_ = 0;
};

// Reads the communicator, and joins its next collective. Null if there is no more to describe.
std::shared_ptr<const Communicator> Join(Hook& hook, Operation& operation,
                                         std::initializer_list<Word*> buffers) {
  auto communicator = CommunicatorOf(hook.library(), hook.Next());
  if (communicator && communicator->joins_two_groups) {
    operation.LeaveUnmodelled();
    for (Word* buffer : buffers) operation.Reads(*buffer, Bytes(0, 1));
    return nullptr;
  }
  if (communicator) operation.Joins(*communicator);
  return communicator;
}

void Receive(Operation& operation, Word& buffer, const Layout& layout, int source) {
  operation.Writes(buffer, layout);
  if (!layout.empty()) operation.HearsFrom(source);
}

void Barrier(Hook& hook, Operation& operation) {
  if (Join(hook, operation, {})) operation.Set(Mpi::kFromAll);
}

void Broadcast(Hook& hook, Operation& operation) {
  const Blocks data(hook, kEven);
  const int root = hook.NextInt();
  const auto group = Join(hook, operation, {&data.buffer()});
  if (!group) return;
  if (group->rank == root) return operation.Reads(data.buffer(), data[0]);
  Receive(operation, data.buffer(), data[0], root);
}

// Takes a block from each rank. One that is in place is there already.
void Collect(Operation& operation, const Communicator& group, const Blocks& out, const Blocks& in) {
  for (int rank = 0; rank < group.size; ++rank) {
    if (rank != group.rank || !out.is_in_place()) Receive(operation, in.buffer(), in[rank], rank);
  }
}

template <Shape kShape>
void Gather(Hook& hook, Operation& operation) {
  const Blocks out(hook, kEven);
  const Blocks in(hook, kShape);
  const int root = hook.NextInt();
  const auto group = Join(hook, operation, {&out.buffer(), &in.buffer()});
  if (!group) return;
  if (!out.is_in_place()) operation.Reads(out.buffer(), out[0]);
  if (group->rank == root) Collect(operation, *group, out, in);
}

template <Shape kShape>
void AllGather(Hook& hook, Operation& operation) {
  const Blocks out(hook, kEven);
  const Blocks in(hook, kShape);
  const auto group = Join(hook, operation, {&out.buffer(), &in.buffer()});
  if (!group) return;
  if (out.is_in_place()) {
    operation.Reads(in.buffer(), in[group->rank]);
  } else {
    operation.Reads(out.buffer(), out[0]);
  }
  Collect(operation, *group, out, in);
}

template <Shape kShape>
void Scatter(Hook& hook, Operation& operation) {
  const Blocks out(hook, kShape);
  const Blocks in(hook, kEven);
  const int root = hook.NextInt();
  const auto group = Join(hook, operation, {&out.buffer(), &in.buffer()});
  if (!group) return;
  for (int rank = 0; group->rank == root && rank < group->size; ++rank) {
    if (rank != root || !in.is_in_place()) operation.Reads(out.buffer(), out[rank]);
  }
  if (!in.is_in_place()) Receive(operation, in.buffer(), in[0], root);
}

template <Shape kShape>
void AllToAll(Hook& hook, Operation& operation) {
  const Blocks out(hook, kShape);
  const Blocks in(hook, kShape);
  const auto group = Join(hook, operation, {&out.buffer(), &in.buffer()});
  if (!group) return;
  const Blocks& sent = out.is_in_place() ? in : out;
  for (int rank = 0; rank < group->size; ++rank) {
    if (rank != group->rank || !out.is_in_place()) operation.Reads(sent.buffer(), sent[rank]);
  }
  Collect(operation, *group, out, in);
}

enum class Outgoing : std::uint8_t { kOneBlock, kBlockEach };

template <Outgoing kOutgoing, Shape kShape>
void WithNeighbours(Hook& hook, Operation& operation) {
  const Blocks out(hook, kOutgoing == Outgoing::kOneBlock ? kEven : kShape);
  const Blocks in(hook, kShape);
  const auto group = Join(hook, operation, {&out.buffer(), &in.buffer()});
  if (!group) return;
  const auto [sources, targets] = NeighboursOf(hook.library(), *group);
  for (int i = 0; std::cmp_less(i, targets.size()); ++i) {
    if (targets[i] == hook.abi().no_process) continue;
    operation.Reads(out.buffer(), out[kOutgoing == Outgoing::kOneBlock ? 0 : i]);
  }
  for (int i = 0; std::cmp_less(i, sources.size()); ++i) {
    if (sources[i] != hook.abi().no_process) Receive(operation, in.buffer(), in[i], sources[i]);
  }
}

// Which ranks get a result, and of whose data.
enum class Reduction : std::uint8_t {
  kToRoot,
  kToAll,
  kScatteredEvenly,
  kScattered,
  kScan,
  kExclusiveScan,
};

template <Reduction kKind>
void Reduce(Hook& hook, Operation& operation) {
  Word& out = hook.Next();
  Word& in = hook.Next();
  const Word counts = kKind == Reduction::kScattered ? hook.Next() : hook.NextCount();
  const Word type = hook.Next();
  hook.Skip(1);  // The operator.
  const int root = kKind == Reduction::kToRoot ? hook.NextInt() : 0;
  const auto group = Join(hook, operation, {&out, &in});
  if (!group) return;

  auto given = static_cast<int64_t>(counts);
  auto taken = given;
  if (kKind == Reduction::kScatteredEvenly) given *= group->size;
  if (kKind == Reduction::kScattered) {
    given = 0;
    for (int rank = 0; rank < group->size; ++rank) given += hook.CountAt(counts, rank);
    taken = hook.CountAt(counts, group->rank);
  }
  if (kKind == Reduction::kToRoot && group->rank != root) taken = 0;
  if (kKind == Reduction::kExclusiveScan && group->rank == 0) taken = 0;

  operation.Reads(out == hook.abi().in_place ? in : out, Items(hook.library(), type, given));
  if (taken <= 0) return;
  operation.Writes(in, Items(hook.library(), type, taken));
  if (kKind != Reduction::kScan && kKind != Reduction::kExclusiveScan) {
    return operation.Set(Mpi::kFromAll);
  }
  for (int rank = 0; rank < group->rank; ++rank) operation.HearsFrom(rank);
}

}  // namespace

#define RACECHECK_MPI_COLLECTIVE(blocking, immediate, ...) \
  RACECHECK_MPI_COUNTED(blocking, Blocking<__VA_ARGS__>)   \
  RACECHECK_MPI_COUNTED(immediate, Requested<__VA_ARGS__>) \
  RACECHECK_MPI_COUNTED(blocking##_init, Requested<__VA_ARGS__, Form::kPersistentWithInfo>)

RACECHECK_MPI(MPI_Barrier, Blocking<Barrier>)
RACECHECK_MPI(MPI_Ibarrier, Requested<Barrier>)
RACECHECK_MPI(MPI_Barrier_init, Requested<Barrier, Form::kPersistentWithInfo>)

RACECHECK_MPI_COLLECTIVE(MPI_Bcast, MPI_Ibcast, Broadcast)
RACECHECK_MPI_COLLECTIVE(MPI_Gather, MPI_Igather, Gather<kEven>)
RACECHECK_MPI_COLLECTIVE(MPI_Gatherv, MPI_Igatherv, Gather<kVarying>)
RACECHECK_MPI_COLLECTIVE(MPI_Scatter, MPI_Iscatter, Scatter<kEven>)
RACECHECK_MPI_COLLECTIVE(MPI_Scatterv, MPI_Iscatterv, Scatter<kVarying>)
RACECHECK_MPI_COLLECTIVE(MPI_Allgather, MPI_Iallgather, AllGather<kEven>)
RACECHECK_MPI_COLLECTIVE(MPI_Allgatherv, MPI_Iallgatherv, AllGather<kVarying>)
RACECHECK_MPI_COLLECTIVE(MPI_Alltoall, MPI_Ialltoall, AllToAll<kEven>)
RACECHECK_MPI_COLLECTIVE(MPI_Alltoallv, MPI_Ialltoallv, AllToAll<kVarying>)
RACECHECK_MPI_COLLECTIVE(MPI_Alltoallw, MPI_Ialltoallw, AllToAll<kTyped>)

RACECHECK_MPI_COLLECTIVE(MPI_Reduce, MPI_Ireduce, Reduce<Reduction::kToRoot>)
RACECHECK_MPI_COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, Reduce<Reduction::kToAll>)
RACECHECK_MPI_COLLECTIVE(MPI_Reduce_scatter, MPI_Ireduce_scatter, Reduce<Reduction::kScattered>)
RACECHECK_MPI_COLLECTIVE(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block,
                         Reduce<Reduction::kScatteredEvenly>)
RACECHECK_MPI_COLLECTIVE(MPI_Scan, MPI_Iscan, Reduce<Reduction::kScan>)
RACECHECK_MPI_COLLECTIVE(MPI_Exscan, MPI_Iexscan, Reduce<Reduction::kExclusiveScan>)

RACECHECK_MPI_COLLECTIVE(MPI_Neighbor_allgather, MPI_Ineighbor_allgather,
                         WithNeighbours<Outgoing::kOneBlock, kEven>)
RACECHECK_MPI_COLLECTIVE(MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv,
                         WithNeighbours<Outgoing::kOneBlock, kVarying>)
RACECHECK_MPI_COLLECTIVE(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall,
                         WithNeighbours<Outgoing::kBlockEach, kEven>)
RACECHECK_MPI_COLLECTIVE(MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv,
                         WithNeighbours<Outgoing::kBlockEach, kVarying>)
RACECHECK_MPI_COLLECTIVE(MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw,
                         WithNeighbours<Outgoing::kBlockEach, kTypedWide>)

}  // namespace racecheck::mpi
