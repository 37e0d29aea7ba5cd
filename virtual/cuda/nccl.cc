// NCCL's communicators and groups. The device carries out their calls, and the checker matches them
// afterwards. Only a split makes the host wait for the other ranks.
#include <fcntl.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "capture/api/blas/formula.h"
#include "capture/api/nccl/abi.h"
#include "virtual/cuda/stand_in.h"
#include "virtual/device/collectives/collectives.h"
#include "virtual/device/pages.h"
#include "virtual/device/waiting.h"
#include "virtual/device/work.h"

namespace racecheck::virtual_gpu {
namespace {

using api::nccl::kInProgress;
using api::nccl::UniqueId;

enum class Result : std::uint8_t {
  kSystemError = 2,
  kInvalidUsage = 5,
  kStillInProgress = kInProgress
};

constexpr int kVersion = 22809;
constexpr int kDataTypes = 12;
constexpr int kBuiltInReductions = 5;

struct Configuration {  // The start of ncclConfig_t.
  Size size;
  unsigned magic;
  unsigned version;
  int blocking;
};

// What a reduction of the program's own multiplies by.
struct Multiplier {
  std::uint32_t data_type = 0;
  Address on_device = 0;
  std::optional<std::uint64_t> bits;
};

struct Communicator {
  Size reductions() const { return kBuiltInReductions + multipliers.size(); }

  Handle handle = 0;
  std::string name;  // The same on every rank.
  int ranks = 0;
  int rank = 0;
  Context* context = nullptr;
  bool non_blocking = false;
  int splits = 0;
  std::map<std::set<int>, int> shrinks;  // By the ranks that were left out.
  std::vector<Multiplier> multipliers;
  std::shared_ptr<Rank> end;  // Null if the device computes nothing.
  bool has_made_calls = false;
};

struct Vote {
  int color = log::Communicator::kNoColor;
  int key = 0;
};

struct Split {
  Communicator parent;
  Vote vote;
  Handle* result = nullptr;
  int ballot_file = -1;
};

// All<Group> is keyed by thread.
struct Group {
  int depth = 0;
  bool in_progress = false;  // What its end will return.
  std::vector<Split> splits;
  std::vector<CollectiveCall> calls;
};

Group& CurrentGroup() { return All<Group>()[CurrentThread().handle]; }

bool IsNonBlocking(const Configuration* configuration, bool otherwise) {
  const char* variable = std::getenv("NCCL_COMM_BLOCKING");  // It overrides the configuration.
  const std::string_view blocking = variable != nullptr ? variable : "";
  if (blocking == "0" || blocking == "1") return blocking == "0";
  const bool chosen = configuration != nullptr && (configuration->blocking & ~1) == 0;
  return chosen ? configuration->blocking == 0 : otherwise;
}

Handle Add(Communicator values) {
  const Handle handle = values.handle = NewHandle();
  if (Computes()) values.end = std::make_shared<Rank>(values.name, values.ranks, values.rank);
  All<Communicator>()[handle] = std::move(values);
  return handle;
}

void GetVersion(int* version) { Given(version) = kVersion; }

void GetUniqueId(UniqueId* id) {
  unsigned long long random[2] = {};  // NOLINT(google-runtime-int)
  Require(getrandom(random, sizeof(random), 0) == sizeof(random), Result::kSystemError);
  Given(id) = {};
  std::snprintf(id->bytes, sizeof(id->bytes), "nccl-%016llx%016llx", random[0], random[1]);
}

void InitRankConfig(Handle* handle, int ranks, UniqueId id, int rank,
                    const Configuration* configuration) {
  const std::string_view name(id.bytes, std::ranges::find(id.bytes, '\0'));
  Require(handle != nullptr && rank >= 0 && rank < ranks && name.starts_with("nccl-") &&
          name.find('/') == std::string_view::npos);
  // NCCL refuses two ranks on one device.
  for (const auto& [other_handle, other] : All<Communicator>()) {
    Require(other.name != name || other.context->device != CurrentContext().device,
            Result::kInvalidUsage);
  }
  *handle = Add({.name = std::string(name),
                 .ranks = ranks,
                 .rank = rank,
                 .context = &CurrentContext(),
                 .non_blocking = IsNonBlocking(configuration, false)});
}

void InitRank(Handle* handle, int ranks, UniqueId id, int rank) {
  InitRankConfig(handle, ranks, id, rank, nullptr);
}

void InitRankScalable(Handle* handle, int ranks, int rank, int, const UniqueId* ids,
                      const Configuration* configuration) {
  InitRankConfig(handle, ranks, Given(ids), rank, configuration);
}

void InitAll(Handle* handles, int ranks, const int* devices) {
  Require(handles != nullptr && ranks >= 0);
  std::vector<Context*> contexts;
  for (int rank = 0; rank < ranks; ++rank) {
    Context* context = &PrimaryContext(FindDevice(devices == nullptr ? rank : devices[rank]));
    Require(std::ranges::count(contexts, context) == 0, Result::kInvalidUsage);
    contexts.push_back(context);
  }
  UniqueId id;
  GetUniqueId(&id);
  for (int rank = 0; rank < ranks; ++rank) {
    handles[rank] = Add({.name = id.bytes,
                         .ranks = ranks,
                         .rank = rank,
                         .context = contexts[rank],
                         .non_blocking = IsNonBlocking(nullptr, false)});
  }
}

// Ranks may be in other processes, so their votes meet in a file beside the logs.
std::string PathOfBallots(const Communicator& parent) {
  return PathToMeetAt(parent.name + "." + std::to_string(parent.splits));
}

struct Ballot {
  Vote vote;
  int rank = 0;
};

// Like NCCL, it waits as long as it takes for every rank to call.
void Finish(const Split& split) {
  const Communicator& parent = split.parent;
  std::vector<Ballot> ballots(parent.ranks);
  const auto size = static_cast<ssize_t>(ballots.size() * sizeof(Ballot));
  const int file = split.ballot_file;
  Unlocked([&] {
    while (pread(file, ballots.data(), size, 0) < size) usleep(1000);
  });
  close(file);
  unlink(PathOfBallots(parent).c_str());  // Every rank has it open.
  *split.result = 0;
  if (split.vote.color == log::Communicator::kNoColor) return;
  std::erase_if(ballots,
                [&](const Ballot& ballot) { return ballot.vote.color != split.vote.color; });
  const auto rank = std::ranges::count_if(ballots, [&](const Ballot& ballot) {
    return std::pair(ballot.vote.key, ballot.rank) < std::pair(split.vote.key, parent.rank);
  });
  *split.result = Add({.name = parent.name + "." + std::to_string(parent.splits) + "." +
                               std::to_string(split.vote.color),
                       .ranks = static_cast<int>(ballots.size()),
                       .rank = static_cast<int>(rank),
                       .context = parent.context,
                       .non_blocking = parent.non_blocking});
}

void CommSplit(Handle handle, int color, int key, Handle* result,
               const Configuration* configuration) {
  auto& parent = Find<Communicator>(handle);
  Require(result != nullptr && color >= log::Communicator::kNoColor);
  ++parent.splits;
  const Ballot ballot{{color, key}, parent.rank};
  const int file = open(PathOfBallots(parent).c_str(),
                        O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600);
  Require(file >= 0, Result::kSystemError);
  if (write(file, &ballot, sizeof(ballot)) != sizeof(ballot)) {
    close(file);
    Fail(Result::kSystemError);
  }
  Split split{parent, ballot.vote, result, file};
  split.parent.non_blocking = IsNonBlocking(configuration, parent.non_blocking);
  if (CurrentGroup().depth == 0) return Finish(split);
  CurrentGroup().splits.push_back(std::move(split));
}

// Those that stay know their new ranks, so none waits.
void CommShrink(Handle handle, const int* list, int count, Handle* result,
                const Configuration* configuration) {
  auto& parent = Find<Communicator>(handle);
  Require(result != nullptr && list != nullptr && count > 0);
  const std::set<int> left_out(list, list + count);
  Require(*left_out.begin() >= 0 && *left_out.rbegin() < parent.ranks &&
          !left_out.contains(parent.rank));
  std::string name = parent.name + ".s" + std::to_string(parent.shrinks[left_out]++);
  for (const int rank : left_out) name.append("-").append(std::to_string(rank));
  const auto before = std::distance(left_out.begin(), left_out.lower_bound(parent.rank));
  *result = Add({.name = std::move(name),
                 .ranks = parent.ranks - static_cast<int>(left_out.size()),
                 .rank = parent.rank - static_cast<int>(before),
                 .context = parent.context,
                 .non_blocking = IsNonBlocking(configuration, parent.non_blocking)});
}

// The process may end next, and other ranks need what its calls have yet to send.
void CommFinalize(Handle handle) {
  const std::shared_ptr<Rank>& end = Find<Communicator>(handle).end;
  if (end && !Executor::Finished(end->pending)) AwaitLater(end->pending);
}

void CommDestroy(Handle handle) {
  if (handle == 0) return;
  CommFinalize(handle);
  All<Communicator>().erase(handle);
}

void CommAbort(Handle handle) {
  if (handle != 0 && Find<Communicator>(handle).end) Find<Communicator>(handle).end->Abort();
  All<Communicator>().erase(handle);
}

void CheckHandle(Handle handle) { Find<Communicator>(handle); }
void CommCount(Handle handle, int* count) { Given(count) = Find<Communicator>(handle).ranks; }
void CommUserRank(Handle handle, int* rank) { Given(rank) = Find<Communicator>(handle).rank; }

void CommCuDevice(Handle handle, int* device) {
  Given(device) = Find<Communicator>(handle).context->device->ordinal;
}

void CommGetAsyncError(Handle handle, int* error) {
  CheckHandle(handle);
  Given(error) = 0;
}

// Registration only lets NCCL take a faster path.
void CommRegister(Handle handle, const void*, Size, Handle* registration) {
  CheckHandle(handle);
  Given(registration) = NewHandle();
}

void CreatePreMulSum(int* reduction, Address scalar, std::uint32_t data_type, int residence,
                     Handle handle) {
  auto& communicator = Find<Communicator>(handle);
  Require(scalar != 0 && data_type < kDataTypes);
  Given(reduction) = static_cast<int>(communicator.reductions());
  Multiplier& multiplier = communicator.multipliers.emplace_back(Multiplier{data_type});
  if (residence == api::nccl::kScalarOnDevice) {
    multiplier.on_device = scalar;
  } else {
    std::memcpy(&multiplier.bits.emplace(0), At(scalar),
                BytesOf(static_cast<api::Number>(data_type)));
  }
}

void DestroyReduction(int reduction, Handle handle) {
  Require(reduction >= kBuiltInReductions &&
          std::cmp_less(reduction, Find<Communicator>(handle).reductions()));
}

void GroupEnd() {
  Require(CurrentGroup().depth > 0, Result::kInvalidUsage);
  if (--CurrentGroup().depth != 0) return;
  EnqueueGroup(std::exchange(CurrentGroup().calls, {}));
  for (const Split& split : std::exchange(CurrentGroup().splits, {})) Finish(split);
  if (std::exchange(CurrentGroup().in_progress, false)) Fail(Result::kStillInProgress);
}

const char* ErrorText(int result) {
  constexpr const char* kTexts[] = {
      "no error",       "unhandled cuda error", "unhandled system error",
      "internal error", "invalid argument",     "invalid usage",
      "remote error",   "operation in progress"};
  return result >= 0 && std::cmp_less(result, std::size(kTexts)) ? kTexts[result]
                                                                 : "unknown result code";
}

const char* LastWarning() { return ""; }

// A thread that waits for a rank in another process is not stalled.
void NotePeersElsewhere(const Communicator& communicator) {
  const auto is_peer = [&](const auto& entry) { return entry.second.name == communicator.name; };
  if (std::ranges::count_if(All<Communicator>(), is_peer) < communicator.ranks) NoteSharedMemory();
}

void AddToGroup(Communicator& communicator, const log::Collective& record, Handle stream,
                Handle node) {
  if (!std::exchange(communicator.has_made_calls, true)) NotePeersElsewhere(communicator);
  CollectiveCall call = {
      .record = record, .rank = communicator.end, .stream = stream, .node = node};
  if (record.reduce >= kBuiltInReductions) {
    const Multiplier& multiplier = communicator.multipliers[record.reduce - kBuiltInReductions];
    call.record.reduce = 0;
    call.record.scalar = multiplier.on_device;
    call.factor = multiplier.bits;
  }
  if (CurrentGroup().depth == 0) return EnqueueGroup({call});
  CurrentGroup().calls.push_back(std::move(call));
}

}  // namespace

int PerformCollective(api::Request& request) {
  const auto& call = std::get<api::CollectiveWork>(request.work).record;
  auto& communicator = Find<Communicator>(call.communicator);
  Require(call.data_type < kDataTypes && call.reduce < communicator.reductions() &&
          std::cmp_less(call.peer, communicator.ranks));
  Require(call.reduce < kBuiltInReductions ||
          communicator.multipliers[call.reduce - kBuiltInReductions].data_type == call.data_type);
  const Stream& stream = FindStream(request.to.target.handle, communicator.context);
  Require(stream.context->device == communicator.context->device, kInvalidHandle);
  Perform(request, communicator.context);
  if (Computes()) AddToGroup(communicator, call, stream.handle, request.to.target.node);
  // NCCL leaves the launch to a thread of its own, unless there is only one rank.
  if (!communicator.non_blocking || communicator.ranks == 1) return 0;
  if (CurrentGroup().depth == 0) return kInProgress;
  CurrentGroup().in_progress = true;
  return 0;
}

void DefineNccl() {
  DefinePlain("ncclGetErrorString", ErrorText);
  DefinePlain("ncclGetLastError", LastWarning);
  Define("ncclGetVersion", GetVersion);
  Define("ncclGetUniqueId", GetUniqueId);
  Define("ncclCommInitRank", InitRank);
  Define("ncclCommInitRankConfig", InitRankConfig);
  Define("ncclCommInitRankScalable", InitRankScalable);
  Define("ncclCommInitAll", InitAll);
  Define("ncclCommSplit", CommSplit);
  Define("ncclCommShrink", CommShrink);
  Define("ncclCommDestroy", CommDestroy);
  Define("ncclCommAbort", CommAbort);
  Define("ncclCommFinalize", CommFinalize);
  Define("ncclCommDeregister ncclCommWindowDeregister", CheckHandle);
  Define("ncclCommCount", CommCount);
  Define("ncclCommUserRank", CommUserRank);
  Define("ncclCommCuDevice", CommCuDevice);
  Define("ncclCommGetAsyncError", CommGetAsyncError);
  Define("ncclCommRegister ncclCommWindowRegister", CommRegister);
  Define("ncclRedOpCreatePreMulSum", CreatePreMulSum);
  Define("ncclRedOpDestroy", DestroyReduction);
  Define("ncclGroupStart", [] { ++CurrentGroup().depth; });
  Define("ncclGroupEnd", GroupEnd);
  Define("ncclResetDebugInit", [] {});
}

}  // namespace racecheck::virtual_gpu
