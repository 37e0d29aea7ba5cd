// Interposes NCCL and RCCL, which share their names, numbers and signatures.
#include <unistd.h>

#include <array>
#include <cstddef>

#include "capture/probe/libraries/interposed.h"

namespace racecheck::libraries {
namespace {

using log::Collective;
using log::Communicator;

constexpr int kInProgress = 7;

struct UniqueId {
  char bytes[128];
};

struct Config {
  std::size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
};

bool Accepted(Interposed& call, int result) {
  if (result != 0 && result != kInProgress) call.Failed(result);
  return result == 0 || result == kInProgress;
}

int CurrentDevice(const Interposed& call) {
  int device = 0;
  call.Ask(call.IsHip() ? "hipGetDevice" : "cuCtxGetDevice", &device);
  return device;
}

// Its rank's device need not be the current one, and it cannot be asked while it is being made.
int DeviceOf(const Interposed& call, Handle communicator) {
  int device = 0;
  return call.Ask("ncclCommCuDevice", communicator, &device) == 0 ? device : CurrentDevice(call);
}

int LogCreation(Interposed& call, int result, const Handle* handle, int ranks, int rank,
                const UniqueId* id, const Config* config) {
  if (!Accepted(call, result)) return result;
  call.Log(Communicator{.handle = *handle,
                        .ranks = static_cast<std::uint32_t>(ranks),
                        .rank = static_cast<std::uint32_t>(rank),
                        .device = static_cast<std::uint32_t>(CurrentDevice(call)),
                        .non_blocking = config != nullptr && config->blocking == 0},
           {probe::BytesOf(id->bytes)});
  return result;
}

int LogCollective(Interposed& call, int result, Handle stream, Collective collective) {
  if (!Accepted(call, result) || !call.outermost()) return result;
  call.SetDevice(DeviceOf(call, collective.communicator));
  collective.target = On(stream);
  call.Log(collective);
  return result;
}

int Destroy(Interposed&& call, Handle communicator) {
  if (communicator != 0) call.Log(Communicator{communicator, 0, Communicator::kDestroy});
  return call.Forward(communicator);
}

}  // namespace

RACECHECK_EXPORT int ncclCommInitRank(Handle* handle, int ranks, UniqueId id, int rank) {
  Interposed call(__func__);
  return LogCreation(call, call.Forward(handle, ranks, id, rank), handle, ranks, rank, &id,
                     nullptr);
}

RACECHECK_EXPORT int ncclCommInitRankConfig(Handle* handle, int ranks, UniqueId id, int rank,
                                            Config* config) {
  Interposed call(__func__);
  const int result = call.Forward(handle, ranks, id, rank, config);
  return LogCreation(call, result, handle, ranks, rank, &id, config);
}

RACECHECK_EXPORT int ncclCommInitRankScalable(Handle* handle, int ranks, int rank, int id_count,
                                              UniqueId* ids, Config* config) {
  Interposed call(__func__);
  const int result = call.Forward(handle, ranks, rank, id_count, ids, config);
  return LogCreation(call, result, handle, ranks, rank, ids, config);
}

RACECHECK_EXPORT int ncclCommInitAll(Handle* handles, int ranks, const int* devices) {
  Interposed call(__func__);
  const int result = call.Forward(handles, ranks, devices);
  if (!Accepted(call, result)) return result;
  const std::array id = {static_cast<std::uint64_t>(getpid()), probe::NewId()};
  for (int rank = 0; rank < ranks; ++rank) {
    call.Log(Communicator{.handle = handles[rank],
                          .ranks = static_cast<std::uint32_t>(ranks),
                          .rank = static_cast<std::uint32_t>(rank),
                          .device = static_cast<std::uint32_t>(devices == nullptr ? rank
                                                                                  : devices[rank])},
             {probe::BytesOf(id)});
  }
  return result;
}

RACECHECK_EXPORT int ncclCommSplit(Handle parent, int color, int key, Handle* handle,
                                   Config* config) {
  Interposed call(__func__);
  const int result = call.Forward(parent, color, key, handle, config);
  if (!Accepted(call, result)) return result;
  Communicator record{.handle = *handle,
                      .parent = parent,
                      .what = Communicator::kSplit,
                      .color = color,
                      .non_blocking = config != nullptr && config->blocking == 0};
  // Asking a communicator that is not ready would put it in error.
  int state = 0;
  const bool is_ready = *handle != 0 && result == 0 &&
                        call.Ask("ncclCommGetAsyncError", *handle, &state) == 0 && state == 0;
  if (is_ready) {
    call.Ask("ncclCommCount", *handle, &record.ranks);
    call.Ask("ncclCommUserRank", *handle, &record.rank);
    record.device = DeviceOf(call, *handle);
  } else if (color >= 0) {
    call.Unmodelled("in a group, or without blocking");
    record.handle = 0;
  }
  call.Log(record);
  return result;
}

RACECHECK_EXPORT int ncclCommGetAsyncError(Handle communicator, int* state) {
  Interposed call(__func__);
  const int result = call.Forward(communicator, state);
  if (result == 0 && *state == 0) call.Log(Communicator{communicator, 0, Communicator::kReady});
  return result;
}

RACECHECK_EXPORT int ncclCommDestroy(Handle handle) {
  return Destroy(Interposed(__func__), handle);
}
RACECHECK_EXPORT int ncclCommAbort(Handle handle) { return Destroy(Interposed(__func__), handle); }
RACECHECK_EXPORT int ncclCommFinalize(Handle handle) {
  return Interposed(__func__).Forward(handle);
}

RACECHECK_EXPORT int ncclGroupStart() {
  Interposed call(__func__);
  call.Log(log::Group{0});
  return call.Forward();
}

RACECHECK_EXPORT int ncclGroupEnd() {
  Interposed call(__func__);
  const int result = call.Forward();
  Accepted(call, result);
  call.Log(log::Group{1});
  return result;
}

RACECHECK_EXPORT int ncclAllReduce(Handle send, Handle receive, std::size_t count, unsigned type,
                                   unsigned reduce, Handle communicator, Handle stream) {
  Interposed call(__func__);
  return LogCollective(
      call, call.Forward(send, receive, count, type, reduce, communicator, stream), stream,
      {{}, communicator, send, receive, count, Collective::kAllReduce, 0, type, reduce});
}

RACECHECK_EXPORT int ncclReduceScatter(Handle send, Handle receive, std::size_t count,
                                       unsigned type, unsigned reduce, Handle communicator,
                                       Handle stream) {
  Interposed call(__func__);
  return LogCollective(
      call, call.Forward(send, receive, count, type, reduce, communicator, stream), stream,
      {{}, communicator, send, receive, count, Collective::kReduceScatter, 0, type, reduce});
}

RACECHECK_EXPORT int ncclReduce(Handle send, Handle receive, std::size_t count, unsigned type,
                                unsigned reduce, unsigned root, Handle communicator,
                                Handle stream) {
  Interposed call(__func__);
  return LogCollective(
      call, call.Forward(send, receive, count, type, reduce, root, communicator, stream), stream,
      {{}, communicator, send, receive, count, Collective::kReduce, root, type, reduce});
}

RACECHECK_EXPORT int ncclAllGather(Handle send, Handle receive, std::size_t count, unsigned type,
                                   Handle communicator, Handle stream) {
  Interposed call(__func__);
  return LogCollective(
      call, call.Forward(send, receive, count, type, communicator, stream), stream,
      {{}, communicator, send, receive, count, Collective::kAllGather, 0, type, 0});
}

RACECHECK_EXPORT int ncclAlltoAll(Handle send, Handle receive, std::size_t count, unsigned type,
                                  Handle communicator, Handle stream) {
  Interposed call(__func__);
  return LogCollective(call, call.Forward(send, receive, count, type, communicator, stream), stream,
                       {{}, communicator, send, receive, count, Collective::kAllToAll, 0, type, 0});
}

// RCCL's older spelling.
RACECHECK_EXPORT int ncclAllToAll(Handle send, Handle receive, std::size_t count, unsigned type,
                                  Handle communicator, Handle stream) {
  Interposed call(__func__);
  return LogCollective(call, call.Forward(send, receive, count, type, communicator, stream), stream,
                       {{}, communicator, send, receive, count, Collective::kAllToAll, 0, type, 0});
}

RACECHECK_EXPORT int ncclBroadcast(Handle send, Handle receive, std::size_t count, unsigned type,
                                   unsigned root, Handle communicator, Handle stream) {
  Interposed call(__func__);
  return LogCollective(
      call, call.Forward(send, receive, count, type, root, communicator, stream), stream,
      {{}, communicator, send, receive, count, Collective::kBroadcast, root, type, 0});
}

RACECHECK_EXPORT int ncclGather(Handle send, Handle receive, std::size_t count, unsigned type,
                                unsigned root, Handle communicator, Handle stream) {
  Interposed call(__func__);
  return LogCollective(
      call, call.Forward(send, receive, count, type, root, communicator, stream), stream,
      {{}, communicator, send, receive, count, Collective::kGather, root, type, 0});
}

RACECHECK_EXPORT int ncclScatter(Handle send, Handle receive, std::size_t count, unsigned type,
                                 unsigned root, Handle communicator, Handle stream) {
  Interposed call(__func__);
  return LogCollective(
      call, call.Forward(send, receive, count, type, root, communicator, stream), stream,
      {{}, communicator, send, receive, count, Collective::kScatter, root, type, 0});
}

RACECHECK_EXPORT int ncclBcast(Handle buffer, std::size_t count, unsigned type, unsigned root,
                               Handle communicator, Handle stream) {
  Interposed call(__func__);
  return LogCollective(
      call, call.Forward(buffer, count, type, root, communicator, stream), stream,
      {{}, communicator, buffer, buffer, count, Collective::kBroadcast, root, type, 0});
}

RACECHECK_EXPORT int ncclSend(Handle buffer, std::size_t count, unsigned type, unsigned peer,
                              Handle communicator, Handle stream) {
  Interposed call(__func__);
  return LogCollective(call, call.Forward(buffer, count, type, peer, communicator, stream), stream,
                       {{}, communicator, buffer, 0, count, Collective::kSend, peer, type, 0});
}

RACECHECK_EXPORT int ncclRecv(Handle buffer, std::size_t count, unsigned type, unsigned peer,
                              Handle communicator, Handle stream) {
  Interposed call(__func__);
  return LogCollective(call, call.Forward(buffer, count, type, peer, communicator, stream), stream,
                       {{}, communicator, 0, buffer, count, Collective::kReceive, peer, type, 0});
}

// Each has at most twelve words of arguments, and passing on more than it has does no harm.
#define RACECHECK_UNMODELLED(name)                                                          \
  RACECHECK_EXPORT int name(long a, long b, long c, long d, long e, long f, long g, long h, \
                            long i, long j, long k, long l) {                               \
    Interposed call(#name);                                                                 \
    call.Unmodelled();                                                                      \
    return call.Forward(a, b, c, d, e, f, g, h, i, j, k, l);                                \
  }
RACECHECK_UNMODELLED(ncclAllReduceWithBias)
RACECHECK_UNMODELLED(ncclAllToAllv)
RACECHECK_UNMODELLED(ncclAlltoAllv)
RACECHECK_UNMODELLED(ncclCommGrow)
RACECHECK_UNMODELLED(ncclCommShrink)
RACECHECK_UNMODELLED(ncclGroupSimulateEnd)
RACECHECK_UNMODELLED(ncclPutSignal)
RACECHECK_UNMODELLED(ncclSignal)
RACECHECK_UNMODELLED(ncclWaitSignal)

}  // namespace racecheck::libraries
