// The hooks for calls that use a buffer and send no message: packing, and the calls that are not
// modelled. Of the latter only the memory is logged, so that they are a gap if a GPU can reach it.
#include <cstddef>
#include <cstdint>

#include "capture/api/mpi/forms.h"

namespace racecheck::mpi {
namespace {

using std::int64_t;

// The bytes that these items take in a packed buffer, from the position that `cursor` points to.
Layout Packed(Hook& hook, Word cursor, Word type, int64_t count) {
  if (cursor == 0 || Items(hook.library(), type, count).empty()) return {};
  const auto item_bytes = hook.library().Get<int64_t>("PMPI_Type_size_x", type);
  return Bytes(hook.CountAt(cursor, 0), count * item_bytes);
}

void Pack(Hook& hook, Operation& operation) {
  Word& items = hook.Next();
  const int64_t count = hook.NextCount();
  const Word type = hook.Next();
  Word& packed = hook.Next();
  hook.Skip(1);
  operation.Reads(items, Items(hook.library(), type, count));
  operation.Writes(packed, Packed(hook, hook.Next(), type, count));
}

void Unpack(Hook& hook, Operation& operation) {
  Word& packed = hook.Next();
  hook.Skip(1);
  const Word cursor = hook.Next();
  Word& items = hook.Next();
  const int64_t count = hook.NextCount();
  const Word type = hook.Next();
  operation.Reads(packed, Packed(hook, cursor, type, count));
  operation.Writes(items, Items(hook.library(), type, count));
}

void ReduceLocally(Hook& hook, Operation& operation) {
  Word& in = hook.Next();
  Word& in_and_out = hook.Next();
  const int64_t count = hook.NextCount();
  const Layout layout = Items(hook.library(), hook.Next(), count);
  operation.Reads(in, layout);
  operation.Writes(in_and_out, layout);
}

// After `kSkipped` arguments come `kBuffers` times a buffer, a count and a type.
template <std::size_t kSkipped, int kBuffers = 1>
void Typed(Hook& hook, Operation& operation) {
  operation.LeaveUnmodelled();
  hook.Skip(kSkipped);
  for (int i = 0; i < kBuffers; ++i) {
    Word& buffer = hook.Next();
    const int64_t count = hook.NextCount();
    const Word type = hook.Next();
    if (buffer != 0) operation.Reads(buffer, Items(hook.library(), type, count));
  }
}

// `kBuffers` buffers of one item each, and then their type.
template <int kBuffers>
void Single(Hook& hook, Operation& operation) {
  operation.LeaveUnmodelled();
  Word* buffers[kBuffers];
  for (Word*& buffer : buffers) buffer = &hook.Next();
  const Layout item = Items(hook.library(), hook.Next(), 1);
  for (Word* buffer : buffers) operation.Reads(*buffer, item);
}

// After `kSkipped` arguments come a window's base and its size.
template <std::size_t kSkipped>
void Window(Hook& hook, Operation& operation) {
  operation.LeaveUnmodelled();
  hook.Skip(kSkipped);
  Word& base = hook.Next();
  operation.Reads(base, Bytes(0, static_cast<int64_t>(hook.Next())));
}

void SendBuffer(Hook& hook, Operation& operation) {
  operation.LeaveUnmodelled();
  Word& buffer = hook.Next();
  operation.Reads(buffer, Bytes(0, hook.NextCount()));
}

void Partitioned(Hook& hook, Operation& operation) {
  operation.LeaveUnmodelled();
  Word& buffer = hook.Next();
  const int partitions = hook.NextInt();
  const auto count = static_cast<int64_t>(hook.Next());
  operation.Reads(buffer, Items(hook.library(), hook.Next(), partitions * count));
}

// The name of a representation, and then the arguments of Pack or Unpack.
template <Describer kDescribe>
void External(Hook& hook, Operation& operation) {
  operation.LeaveUnmodelled();
  hook.Skip(1);
  kDescribe(hook, operation);
}

}  // namespace

RACECHECK_MPI_COUNTED(MPI_Pack, Blocking<Pack>)
RACECHECK_MPI_COUNTED(MPI_Unpack, Blocking<Unpack>)
RACECHECK_MPI_COUNTED(MPI_Reduce_local, Blocking<ReduceLocally>)

RACECHECK_MPI_COUNTED(MPI_Pack_external, Blocking<External<Pack>>)
RACECHECK_MPI_COUNTED(MPI_Unpack_external, Blocking<External<Unpack>>)
RACECHECK_MPI_COUNTED(MPI_Buffer_attach, Blocking<SendBuffer>)
RACECHECK_MPI(MPI_Psend_init, Blocking<Partitioned>)
RACECHECK_MPI(MPI_Precv_init, Blocking<Partitioned>)

RACECHECK_MPI_COUNTED(MPI_Win_create, Blocking<Window<0>>)
RACECHECK_MPI(MPI_Win_attach, Blocking<Window<1>>)
RACECHECK_MPI_COUNTED(MPI_Put, Blocking<Typed<0>>)
RACECHECK_MPI_COUNTED(MPI_Rput, Blocking<Typed<0>>)
RACECHECK_MPI_COUNTED(MPI_Get, Blocking<Typed<0>>)
RACECHECK_MPI_COUNTED(MPI_Rget, Blocking<Typed<0>>)
RACECHECK_MPI_COUNTED(MPI_Accumulate, Blocking<Typed<0>>)
RACECHECK_MPI_COUNTED(MPI_Raccumulate, Blocking<Typed<0>>)
RACECHECK_MPI_COUNTED(MPI_Get_accumulate, Blocking<Typed<0, 2>>)
RACECHECK_MPI_COUNTED(MPI_Rget_accumulate, Blocking<Typed<0, 2>>)
RACECHECK_MPI(MPI_Fetch_and_op, Blocking<Single<2>>)
RACECHECK_MPI(MPI_Compare_and_swap, Blocking<Single<3>>)

// A file comes first, and in the calls with `_at` an offset too.
#define RACECHECK_MPI_FILE(suffix, skipped)                                \
  RACECHECK_MPI_COUNTED(MPI_File_read##suffix, Blocking<Typed<(skipped)>>) \
  RACECHECK_MPI_COUNTED(MPI_File_write##suffix, Blocking<Typed<(skipped)>>)
#define RACECHECK_MPI_FILE_AND_IMMEDIATE(suffix, skipped)                   \
  RACECHECK_MPI_FILE(suffix, skipped)                                       \
  RACECHECK_MPI_COUNTED(MPI_File_iread##suffix, Blocking<Typed<(skipped)>>) \
  RACECHECK_MPI_COUNTED(MPI_File_iwrite##suffix, Blocking<Typed<(skipped)>>)

RACECHECK_MPI_FILE_AND_IMMEDIATE(, 1)
RACECHECK_MPI_FILE_AND_IMMEDIATE(_all, 1)
RACECHECK_MPI_FILE_AND_IMMEDIATE(_shared, 1)
RACECHECK_MPI_FILE_AND_IMMEDIATE(_at, 2)
RACECHECK_MPI_FILE_AND_IMMEDIATE(_at_all, 2)
RACECHECK_MPI_FILE(_ordered, 1)
RACECHECK_MPI_FILE(_all_begin, 1)
RACECHECK_MPI_FILE(_ordered_begin, 1)
RACECHECK_MPI_FILE(_at_all_begin, 2)

}  // namespace racecheck::mpi
