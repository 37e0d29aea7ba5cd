#include "capture/api/nccl/nccl.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "capture/api/entry.h"
#include "capture/api/log_work.h"
#include "capture/api/nccl/abi.h"
#include "capture/host/interposers.h"

namespace racecheck::api::nccl {
namespace {

using log::Collective;
using log::Communicator;

// By a part of their names.
constexpr std::string_view kHarmless[] = {"CreateRequirement",  "ncclCommCount",
                                          "ncclCommCuDevice",   "ncclCommGetUniqueId",
                                          "ncclCommMemStats",   "ncclCommQueryProperties",
                                          "ncclCommUserRank",   "ncclGetErrorString",
                                          "ncclGetLastError",   "ncclGetUniqueId",
                                          "ncclGetVersion",     "ncclLLA2ACalcSlots",
                                          "ncclMemAlloc",       "ncclMemFree",
                                          "ncclParam",          "ncclRedOpDestroy",
                                          "ncclResetDebugInit", "ncclSetEncryption",
                                          "ncclTeam",           "ncclWinGetUserPtr"};

struct Facts {
  int device = 0;
  int context = 0;  // Its default stream is the one that calls mean.
  // The program's own reductions, by ncclRedOp_t: the device address of each one's factor, or 0.
  std::map<unsigned, Address> factors;
};

struct Split {
  Handle parent;
  int color;
  const Handle* result;
};

std::mutex mutex;
constinit thread_local int group_depth = 0;
constinit thread_local std::vector<Split>* splits_in_group = nullptr;

// Needs the mutex.
Facts& FactsOf(Handle communicator) {
  static auto& facts = *new std::map<Handle, Facts>;
  return facts[communicator];
}

void LogCreation(const Communicator& record, std::string_view id, int context = 0) {
  Log(record, {id});
  const std::lock_guard lock(mutex);
  if (record.parent != 0) context = FactsOf(record.parent).context;
  FactsOf(record.handle) = {static_cast<int>(record.device), context};
}

void Join(const Handle* handle, unsigned ranks, unsigned rank, const UniqueId* id) {
  Forward();
  Communicator record{.handle = *handle, .ranks = ranks, .rank = rank};
  Ask(IsHip() ? "hipGetDevice" : "cuCtxGetDevice", &record.device);
  const void* context = nullptr;
  if (!IsHip()) Ask("cuCtxGetCurrent", &context);
  LogCreation(record, probe::BytesOf(id->bytes), probe::ContextNumber(context));
}

void JoinAll(const Handle* handles, unsigned ranks, const unsigned* devices) {
  Forward();
  const std::array id = {static_cast<std::uint64_t>(getpid()), probe::NewId()};
  for (unsigned rank = 0; rank < ranks; ++rank) {
    const unsigned device = devices == nullptr ? rank : devices[rank];
    LogCreation({.handle = handles[rank], .ranks = ranks, .rank = rank, .device = device},
                probe::BytesOf(id));
  }
}

// `result` is that of the call that finished it.
void LogSplit(const Split& split, int result) {
  Communicator record{*split.result, split.parent, Communicator::kSplit};
  record.color = split.color;
  // Asking a communicator that is not ready would put it in error.
  int state = 0;
  if (record.handle != 0 && result == 0 &&
      Ask("ncclCommGetAsyncError", record.handle, &state) == 0 && state == 0) {
    Ask("ncclCommCount", record.handle, &record.ranks);
    Ask("ncclCommUserRank", record.handle, &record.rank);
    Ask("ncclCommCuDevice", record.handle, &record.device);
  } else if (split.color != log::Communicator::kNoColor) {
    CurrentCall().Unmodelled("of a split that does not block");
    record.handle = 0;
  }
  LogCreation(record, {});
}

void Derive(Handle parent, int color, const Handle* handle) {
  const int result = Forward();
  if (group_depth == 0) return LogSplit({parent, color, handle}, result);
  if (splits_in_group == nullptr) splits_in_group = new std::vector<Split>;
  splits_in_group->push_back({parent, color, handle});
}

// The ranks that are left out make no call, so each set of them has a colour that no split has.
void Shrink(Handle parent, const int* left_out, int count, const Handle* handle, const void*,
            int flags) {
  if (flags != 0) CurrentCall().Unmodelled("that aborts its parent's calls");
  std::vector<int> ranks(left_out, left_out + (left_out == nullptr ? 0 : std::max(count, 0)));
  std::ranges::sort(ranks);
  const std::size_t digest = std::hash<std::string_view>()(probe::BytesOf(ranks));
  Derive(parent, log::Communicator::kNoColor - 1 - static_cast<int>(digest % (1 << 30)), handle);
}

void EndGroup() {
  const int result = TryForward();
  if (group_depth == 0) return;
  Log(log::Group{.ended = 1, .in_progress = result == kInProgress});
  if (--group_depth != 0) return;
  const std::unique_ptr<std::vector<Split>> splits(std::exchange(splits_in_group, nullptr));
  if (splits == nullptr || IsError(result, Library::kNccl)) return;
  for (const Split& split : *splits) LogSplit(split, result);
}

void Flush(Handle communicator) {
  if (Forward() == 0) Log(Communicator{communicator, 0, Communicator::kFlushed});
}

// Only a twin whose name says so has a `config`.
void Submit(const Collective& given, Handle stream, const CallConfig* config) {
  Request request{On(stream), CollectiveWork{given}};
  if (CurrentEntryPoint().key.ends_with("Config") && config != nullptr &&
      config->size >= sizeof *config && config->launch_completion_event != 0) {
    request.unmodelled = "with a launch-completion event";
  }
  auto& call = std::get<CollectiveWork>(request.work).record;
  // The result says whether it is enqueued, however the communicator came to be non-blocking.
  call.in_progress = Carry(request) == kInProgress;
  const std::lock_guard lock(mutex);
  const Facts& facts = FactsOf(call.communicator);
  if (const auto factor = facts.factors.find(call.reduce); factor != facts.factors.end()) {
    call.scalar = factor->second;
    call.reduce = 0;  // Its number differs between ranks, and it is a sum.
  }
  CurrentCall().SetDevice(facts.device, facts.context);
  LogRequest(CurrentCall(), request);
}

template <Collective::Kind kKind>
void AmongAll(Address send, Address receive, Size count, unsigned type, Handle communicator,
              Handle stream, const CallConfig* config) {
  Submit({{}, communicator, send, receive, count, kKind, 0, type}, stream, config);
}

template <Collective::Kind kKind>
void Reducing(Address send, Address receive, Size count, unsigned type, unsigned reduce,
              Handle communicator, Handle stream, const CallConfig* config) {
  Submit({{}, communicator, send, receive, count, kKind, 0, type, reduce}, stream, config);
}

template <Collective::Kind kKind>
void Rooted(Address send, Address receive, Size count, unsigned type, unsigned root,
            Handle communicator, Handle stream, const CallConfig* config) {
  Submit({{}, communicator, send, receive, count, kKind, root, type}, stream, config);
}

void Reduce(Address send, Address receive, Size count, unsigned type, unsigned reduce,
            unsigned root, Handle communicator, Handle stream, const CallConfig* config) {
  Submit({{}, communicator, send, receive, count, Collective::kReduce, root, type, reduce}, stream,
         config);
}

template <Collective::Kind kKind>
void WithOneBuffer(Address buffer, Size count, unsigned type, unsigned peer, Handle communicator,
                   Handle stream) {
  const Address send = kKind == Collective::kReceive ? 0 : buffer;
  const Address receive = kKind == Collective::kSend ? 0 : buffer;
  Submit({{}, communicator, send, receive, count, kKind, peer, type}, stream, nullptr);
}

void DefineCommunicators() {
  DefineHandler(
      "ncclCommInitRank ncclCommInitRankConfig",
      [](Handle* handle, int ranks, UniqueId id, int rank) { Join(handle, ranks, rank, &id); });
  DefineHandler("ncclCommInitRankScalable", [](Handle* handle, int ranks, int rank, int,
                                               UniqueId* ids) { Join(handle, ranks, rank, ids); });
  DefineHandler("ncclCommInitAll", JoinAll);
  DefineHandler("ncclCommSplit", [](Handle parent, int color, int /*key*/, const Handle* handle) {
    Derive(parent, color, handle);
  });
  DefineHandler("ncclCommShrink", Shrink);
  DefineHandler("ncclCommGetAsyncError", [](Handle communicator, const int* state) {
    if (TryForward() == 0 && *state == 0) Log(Communicator{communicator, 0, Communicator::kReady});
  });
  DefineHandler("ncclCommFinalize", Flush);
  // What ends an object is logged first, since another thread may get its handle at once.
  DefineHandler("ncclCommDestroy", [](Handle communicator) {
    if (communicator == 0) return;
    Log(Communicator{communicator, 0, Communicator::kDestroy});
    Flush(communicator);
  });
  DefineHandler("ncclCommAbort", [](Handle communicator) {
    if (communicator != 0) Log(Communicator{communicator, 0, Communicator::kDestroy});
    Forward();
  });
  DefineHandler("ncclRedOpCreatePreMulSum", [](const unsigned* reduce, Address scalar, int,
                                               int residence, Handle communicator) {
    Forward();
    const std::lock_guard lock(mutex);
    FactsOf(communicator).factors[*reduce] = residence == kScalarOnDevice ? scalar : 0;
  });
}

}  // namespace

void DefineHandlers() {
  DefineCommunicators();
  DefineHandler("ncclGroupStart", [] {
    ++group_depth;
    Log(log::Group{});
    Forward();
  });
  DefineHandler("ncclGroupEnd", EndGroup);
  DefineHandler("ncclAllGather ncclAllGatherConfig", AmongAll<Collective::kAllGather>);
  // The second pair is RCCL's older spelling.
  DefineHandler("ncclAlltoAll ncclAlltoAllConfig ncclAllToAll ncclAllToAllConfig",
                AmongAll<Collective::kAllToAll>);
  DefineHandler("ncclAllReduce ncclAllReduceConfig", Reducing<Collective::kAllReduce>);
  DefineHandler("ncclReduceScatter ncclReduceScatterConfig", Reducing<Collective::kReduceScatter>);
  DefineHandler("ncclBroadcast ncclBroadcastConfig", Rooted<Collective::kBroadcast>);
  DefineHandler("ncclGather ncclGatherConfig", Rooted<Collective::kGather>);
  DefineHandler("ncclScatter ncclScatterConfig", Rooted<Collective::kScatter>);
  DefineHandler("ncclReduce ncclReduceConfig", Reduce);
  DefineHandler("ncclBcast", WithOneBuffer<Collective::kBroadcast>);
  DefineHandler("ncclSend", WithOneBuffer<Collective::kSend>);
  DefineHandler("ncclRecv", WithOneBuffer<Collective::kReceive>);
}

bool MustBeSeen(std::string_view name) {
  const auto holds = [&](std::string_view part) { return name.find(part) != name.npos; };
  return holds("nccl") && std::ranges::none_of(kHarmless, holds);
}

}  // namespace racecheck::api::nccl
